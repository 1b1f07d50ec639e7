# Follows pi 1.11.
program: pi
npm: "@earendil-works/pi-coding-agent"
debian-packages: [chromium]
# pi knows dozens of providers. These are Anthropic, OpenAI, Google, GitHub Copilot and OpenRouter.
hosts: [api.anthropic.com, claude.ai, platform.claude.com, api.openai.com, auth.openai.com, chatgpt.com, generativelanguage.googleapis.com, github.com, api.github.com, "*.githubcopilot.com", openrouter.ai]
key-rules: pi
inherits: [PI_OFFLINE, PI_TELEMETRY, PI_SKIP_VERSION_CHECK, PI_CACHE_RETENTION]
# Its installer puts Node here.
read-only: [~/.agents, "${XDG_DATA_HOME:-~/.local/share}/pi-node"]
project: [.pi, .agents]
directories:
  - path: ${PI_CODING_AGENT_DIR:-~/.pi/agent}
    instructions: [AGENTS.override.md, AGENTS.md, CLAUDE.md, AGENTS.md]
    read-only: [install, "extensions/*/node_modules", "skills/*/node_modules", "git/*/*/*/node_modules"]
    history: ["sessions/-{project}--/*.jsonl"]
    private: [tmp, crashes.json]
    cached: [models-store.json]
    settings:
      # pi runs a value that starts with "!", and a login can name a program or a server.
      auth.json: {logins: ["*"], unless: ["!*", env, "*Url", "*://*", "*proxy-ep=*"]}
      mcp-auth.json: {logins: ["*"]}
      trust.json: {private: ["*"]}
      settings.json:
        choices: [defaultModel, defaultProvider, defaultThinkingLevel, enabledModels, modelThinkingLevels, thinkingBudgets,
          hideThinkingBlock, lastChangelogVersion, collapseChangelog, theme, quietStartup, tuiMode, "fullscreen*", steeringMode,
          followUpMode, doubleEscapeAction, treeFilterMode, compaction, notices, warnings, terminal, images, markdown]
  # Extensions keep their files beside pi's own directory.
  - path: ~/.pi
    optional: true
    private: [agent]
