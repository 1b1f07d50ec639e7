ARG VERSION
RUN npm install --global "@openai/codex@$VERSION" \
 && npm cache clean --force && command -v codex
USER $ORKA_UID:$ORKA_GID
CMD ["codex"]
