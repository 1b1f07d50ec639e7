ARG PACKAGE
ARG PROGRAM
ARG VERSION
# uv fetches another Python if the package cannot run on the image's.
RUN set -eu; \
    python3 -m venv /tmp/uv; /tmp/uv/bin/pip install --no-cache-dir uv; \
    UV_TOOL_DIR=/opt/agent UV_PYTHON_INSTALL_DIR=/opt/python UV_TOOL_BIN_DIR=/usr/local/bin \
      /tmp/uv/bin/uv tool install --no-cache "$PACKAGE@$VERSION"; \
    rm -rf /tmp/uv; \
    command -v "$PROGRAM"
USER $ORKA_UID:$ORKA_GID
