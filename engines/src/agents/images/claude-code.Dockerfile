ARG VERSION
RUN npm install --global "@anthropic-ai/claude-code@$VERSION" \
 && npm cache clean --force && command -v claude
USER $ORKA_UID:$ORKA_GID
CMD ["claude"]
