# Follows Gemini CLI 0.72.
program: gemini
npm: "@google/gemini-cli"
hosts: [generativelanguage.googleapis.com, cloudcode-pa.googleapis.com, oauth2.googleapis.com, www.googleapis.com, accounts.google.com]
keys:
  - names: [GEMINI_API_KEY]
    servers: ["${GOOGLE_GEMINI_BASE_URL:-https://generativelanguage.googleapis.com}"]
  - names: [GOOGLE_API_KEY]
    servers: ["${GOOGLE_VERTEX_BASE_URL:-https://aiplatform.googleapis.com}"]
inherits: [GEMINI_MODEL, "GOOGLE_GENAI_*", "GOOGLE_CLOUD_PROJECT*", GOOGLE_CLOUD_LOCATION]
# This tells it that it is in a container already, so that it does not try to start one.
variables: {SANDBOX: orka}
read-only: [~/.agents, /etc/gemini-cli]
project: [.gemini, .agents]
directories:
  - path: ${GEMINI_CLI_HOME:-~}/.gemini
    instructions: [GEMINI.md]
    read-only: ["extensions/*/node_modules"]
    sessions: ["tmp/*/.project_root", "tmp/*/chats/*"]
    private: [history, cli-browser-profile]
    cached: [installation_id, state.json]
    settings:
      oauth_creds.json: {logins: [access_token, refresh_token, id_token, expiry_date, scope, token_type]}
      google_accounts.json: {logins: [active, old]}
      projects.json: {private: ["*"]}
      trustedFolders.json: {private: ["*"]}
      settings.json: {choices: [model.name, ui.theme, general.vimMode, security.auth.selectedType]}
