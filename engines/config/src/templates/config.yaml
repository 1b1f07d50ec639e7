## Defaults for orka. Each key is an option's name; see orka --help.
## The command line wins, and lists add up. Remove one # from a line to use it.

## native, docker, podman, nerdctl or container
#engine: native

## pi, claude-code, codex, gemini, opencode, copilot, aider, or one that you define under agents
#runtime: pi

## Arguments for each agent, put before yours.
#harness-args:
#  claude-code: [--model, opus]

## Presets from environments.yaml that always apply.
#preset: [rust]

## NAME passes a variable on; NAME=VALUE sets it. ~ and $NAME are expanded.
#env: [GITHUB_TOKEN, EDITOR=vi]

## PATH[:DEST][:ro]
#volume: ["~/notes:ro"]

## The native engine: an agent that is not on PATH, and the only hosts to reach.
#claude-path: ~/.local/bin/claude
#allow-host: ["@claude-code", "@npm"]

## Container engines: the agent's version in the image.
#harness-version: latest
