# Follows Aider 0.86.
program: aider
pypi: aider-chat
hosts: [api.anthropic.com, api.openai.com, generativelanguage.googleapis.com, api.deepseek.com, openrouter.ai]
keys:
  - {names: [OPENAI_API_KEY], servers: ["${AIDER_OPENAI_API_BASE:-${OPENAI_BASE_URL:-${OPENAI_API_BASE:-https://api.openai.com}}}"]}
  - {names: [ANTHROPIC_API_KEY], servers: ["${ANTHROPIC_API_BASE:-${ANTHROPIC_BASE_URL:-https://api.anthropic.com}}"]}
  - {names: [GEMINI_API_KEY], servers: ["${GEMINI_API_BASE:-https://generativelanguage.googleapis.com}"]}
  - {names: [DEEPSEEK_API_KEY], servers: ["${DEEPSEEK_API_BASE:-https://api.deepseek.com}"]}
  - {names: [OPENROUTER_API_KEY], servers: ["${OPENROUTER_API_BASE:-https://openrouter.ai}"]}
  - {names: [OLLAMA_API_KEY], servers: ["${OLLAMA_API_BASE}"]}
inherits: ["AIDER_*MODEL", "AIDER_*_MODE", "AIDER_AUTO_*", "AIDER_ANALYTICS*"]
# Aider has no file of global instructions, but it runs the commands in this one as it starts.
variables: {AIDER_CHECK_UPDATE: "false", AIDER_LOAD: ~/.aider/orka.load}
read-only: [~/.aider.conf.yml, ~/.aider.model.settings.yml, ~/.aider.model.metadata.json]
project: [.aider.conf.yml, .aider.model.settings.yml]
directories:
  - path: ~/.aider
    instructions: [orka.md]
    additions: {orka.load: "/read-only ~/.aider/orka.md\n"}
    private: [caches]
    cached: [installs.json, analytics.json]
