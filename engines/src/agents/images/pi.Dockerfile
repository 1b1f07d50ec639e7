ARG VERSION
RUN npm install --global "@earendil-works/pi-coding-agent@$VERSION" \
 && npm cache clean --force && command -v pi
USER $ORKA_UID:$ORKA_GID
CMD ["pi"]
