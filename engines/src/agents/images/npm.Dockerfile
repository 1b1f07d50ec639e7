ARG PACKAGE
ARG PROGRAM
ARG VERSION
# In some base images npm is a link to bun, which has other options and installs into the home by default.
RUN set -eu; \
    case "$(readlink -f "$(command -v npm || command -v bun)")" in \
      */bun | */bun.exe) BUN_INSTALL=/opt/agent BUN_INSTALL_BIN=/usr/local/bin bun install --global --trust "$PACKAGE@$VERSION" ;; \
      *) npm install --global "$PACKAGE@$VERSION"; npm cache clean --force ;; \
    esac; \
    command -v "$PROGRAM"
USER $ORKA_UID:$ORKA_GID
