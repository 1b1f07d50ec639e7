# What every agent's image starts from. ~/.config/orka/Dockerfile.base replaces this file.
FROM docker.io/library/node:24-trixie-slim
ARG EXTRA_PACKAGES
RUN apt-get update \
 && apt-get install -y --no-install-recommends \
      build-essential ca-certificates curl fd-find git jq less openssh-client procps \
      python3 python3-venv ripgrep tini unzip $EXTRA_PACKAGES \
 && ln -s /usr/bin/fdfind /usr/local/bin/fd \
 && rm -rf /var/lib/apt/lists/*
