# Follows Codex 0.177.
program: codex
npm: "@openai/codex"
hosts: [api.openai.com, auth.openai.com, chatgpt.com]
# Its daemon would end with the sandbox, and first copy the whole installation into the home.
arguments: [-c, features.daemon_auto_start=false]
key-rules: codex
inner-sandbox: codex
read-only: [~/.agents, /etc/codex]
project: [.codex, .agents]
# The host's own directory has the work trees of all projects.
worktrees: {path: "${XDG_DATA_HOME:-~/.local/share}/orka/codex-worktrees/{project}", link: worktrees}
directories:
  - path: ${CODEX_HOME:-~/.codex}
    instructions: [AGENTS.override.md, AGENTS.md]
    read-only: [packages]
    history: [history.jsonl, session_index.jsonl]
    sessions: ["sessions/*/*/*/rollout-*", "archived_sessions/rollout-*"]
    temporary: [app-server-control, app-server-daemon, tmp]
    private: [.tmp, cache, log, memories, shell_snapshots, "*-locks", worktrees, skills/.system, ".*_migration", "tui-*"]
    cached: [installation_id, version.json, slash_command_usage.json, "*_cache.json", "*-cache.json"]
    settings:
      auth.json: {logins: [auth_mode, OPENAI_API_KEY, tokens, last_refresh]}
      .credentials.json: {logins: ["*"]}
      config.toml:
        choices: [model, model_reasoning_effort, model_reasoning_summary, model_verbosity, plan_mode_reasoning_effort, personality,
          service_tier, tui.theme, tui.status_line, tui.terminal_title]
        private: ["projects.*.trust_level", notice, "tui.*_nux", "tui.*_seen*", "tui.*_done"]
