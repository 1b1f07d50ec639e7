# Follows GitHub Copilot CLI 1.0.
program: copilot
npm: "@github/copilot"
hosts: [github.com, api.github.com, "*.githubcopilot.com"]
keys:
  # GH_TOKEN is left out, since it opens all of the user's repositories.
  - names: [COPILOT_GITHUB_TOKEN]
    servers: [https://api.github.com, https://api.githubcopilot.com, https://api.individual.githubcopilot.com,
      https://api.business.githubcopilot.com, https://api.enterprise.githubcopilot.com]
  - names: [COPILOT_PROVIDER_API_KEY, COPILOT_PROVIDER_BEARER_TOKEN]
    servers: ["${COPILOT_PROVIDER_BASE_URL}"]
inherits: [COPILOT_MODEL, COPILOT_OFFLINE, COPILOT_GH_HOST, COPILOT_PROVIDER_TYPE, COPILOT_PROVIDER_TRANSPORT, COPILOT_PROVIDER_MODEL_ID,
  COPILOT_PROVIDER_AZURE_API_VERSION, "COPILOT_PROVIDER_WIRE_*", "COPILOT_PROVIDER_MAX_*"]
variables: {COPILOT_AUTO_UPDATE: "false"}
read-only: [~/.agents, /etc/github-copilot]
project: [.github/hooks, .github/copilot, .github/extensions, .github/mcp.json, .github/lsp.json, .mcp.json, .agents]
directories:
  - path: ${COPILOT_HOME:-~/.copilot}
    instructions: [copilot-instructions.md]
    sessions: ["session-state/*/events.jsonl", "session-state/*/workspace.yaml"]
    private: [logs, pkg, ide, restart, command-history-state.json]
    settings:
      config.json: {logins: ["copilotTokens.https://github*", lastLoggedInUser, loggedInUsers], unless: ["*ghe.com*"], private: [firstLaunchAt, trustedFolders, "*Shown*", "asked*"]}
      settings.json: {choices: [model, effortLevel, theme, banner, renderMarkdown, screenReader]}
