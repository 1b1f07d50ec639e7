# The start of each agent's Dockerfile: the caller's account, in place of any with its name or ids.
ARG BASE
FROM $BASE
USER root
ARG ORKA_USER
ARG ORKA_UID
ARG ORKA_GROUP
ARG ORKA_GID
ARG ORKA_HOME
# A rootless builder cannot give files to an id beyond its subordinate range, hence the chmod.
RUN set -eu; \
    replace() { \
      NAME="$2" awk -F: -v id="$3" '$1 != ENVIRON["NAME"] && $3 != id' "$1" >/tmp/entries; \
      printf '%s\n' "$2:x:$3:$4" | cat /tmp/entries - >"$1"; \
      rm /tmp/entries; \
    }; \
    replace /etc/passwd "$ORKA_USER" "$ORKA_UID" "$ORKA_GID::$ORKA_HOME:$(command -v bash || echo /bin/sh)"; \
    replace /etc/group "$ORKA_GROUP" "$ORKA_GID" ""; \
    for name in . .cache .config .local .local/share .local/state; do \
      mkdir -p "$ORKA_HOME/$name"; \
      chown "$ORKA_UID:$ORKA_GID" "$ORKA_HOME/$name" || chmod 777 "$ORKA_HOME/$name"; \
    done
# As process 1 an agent would reap no orphans, and ignore signals that it has no handler for.
ENTRYPOINT ["/bin/sh", "-c", "command -v tini >/dev/null && exec tini -- \"$@\"; exec \"$@\"", "sh"]
