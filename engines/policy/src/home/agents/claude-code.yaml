# Follows Claude Code 2.1.
program: claude
npm: "@anthropic-ai/claude-code"
hosts: [api.anthropic.com, claude.ai, claude.com, platform.claude.com]
key-rules: claude-code
inner-sandbox: claude-code
inherits: ["DISABLE_*", "CLAUDE_CODE_DISABLE_*", "CLAUDE_CODE_MAX_*", CLAUDE_CODE_EFFORT_LEVEL, CLAUDE_CODE_SUBAGENT_MODEL, "BASH_*_MS"]
# Its installation is read-only.
variables: {DISABLE_AUTOUPDATER: "1"}
read-only: [~/.agents, /etc/claude-code]
project: [.claude, .mcp.json]
worktrees: {options: [-w, --worktree], path: .claude/worktrees}
directories:
  - path: ${CLAUDE_CONFIG_DIR:-~/.claude}
    instructions: [CLAUDE.md]
    read-only: [local, "skills/*/node_modules", "plugins/cache/*/*/*/node_modules", "plugins/marketplaces/*/node_modules"]
    history:
      - history.jsonl
      - projects/{project-ascii}/*.jsonl
      - projects/{project-ascii}/memory/*.md
      - projects/{project-ascii}/*/subagents/*
      - projects/{project-ascii}/*/tool-results/*
      - projects/{project-ascii}--claude-worktrees-*/*.jsonl
    temporary: [daemon, ide, sessions]
    private: [backups, cache, debug, downloads, file-history, image-cache, jobs, logs, paste-cache, plans, rm-guard, session-env,
      shell-snapshots, statsig, tasks, teams, telemetry, todos, usage-data, "*-cache.json", .last-cleanup, plugins/store]
    cached: [plugins/data, policy-limits.json, remote-settings.json]
    settings:
      .credentials.json: {logins: [claudeAiOauth, organizationUuid, "mcpOAuth.*"]}
      settings.json:
        choices: [model, effortLevel, modelSettings, alwaysThinkingEnabled, fastMode, theme, editorMode, tui, verbose,
          spinnerTipsEnabled, prefersReducedMotion, showTurnDuration, autoCompactEnabled]
      .claude.json:
        # It lies in the directory only if the variable is set.
        place: ~/.claude.json
        logins: [oauthAccount, primaryApiKey]
        choices: [customApiKeyResponses, hasCompletedOnboarding, lastOnboardingVersion, theme, editorMode, userID]
        held: [mcpServers, env, "projects.*.mcpServers", "projects.*.allowedTools", "projects.*.enabledMcpjsonServers"]
        private: ["*"]
