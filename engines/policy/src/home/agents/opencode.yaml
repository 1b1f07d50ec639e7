# Follows OpenCode 1.19.
program: opencode
npm: opencode-ai
hosts: [opencode.ai, "*.opencode.ai", models.dev, api.anthropic.com, api.openai.com, auth.openai.com, chatgpt.com, generativelanguage.googleapis.com, openrouter.ai]
key-rules: opencode
inherits: ["OPENCODE_DISABLE_*", "OPENCODE_EXPERIMENTAL*"]
variables: {OPENCODE_DISABLE_AUTOUPDATE: "1"}
read-only: [~/.agents, /etc/opencode]
project: [.opencode, opencode.json, opencode.jsonc, .agents]
directories:
  - path: ${XDG_CONFIG_HOME:-~/.config}/opencode
    instructions: [AGENTS.md]
    # It installs its plugins' packages by itself.
    private: [node_modules, package-lock.json, bun.lock]
    cached: [.gitignore, package.json]
    settings:
      opencode.json: &choices {choices: [model, small_model, theme], private: [$schema], unless: ["*{*"]}
      opencode.jsonc: *choices
      tui.json: *choices
  # Its sessions are in a database, beside permissions and commands, so they stay in the copy.
  - path: ${XDG_DATA_HOME:-~/.local/share}/opencode
    private: [bin, log, repos, snapshot, storage, tool-output, worktree]
    settings:
      # A login of the type "wellknown" names a server to take settings from.
      auth.json: {logins: ["*"], unless: [wellknown, "*Url", "*://*"]}
      mcp-auth.json: {logins: ["*"]}
  - path: ${XDG_STATE_HOME:-~/.local/state}/opencode
    history: [prompt-history.jsonl]
    private: [locks, "*.jsonl"]
    settings:
      model.json: {choices: [recent, favorite, variant]}
      kv.json: {choices: [theme], private: ["*"]}
