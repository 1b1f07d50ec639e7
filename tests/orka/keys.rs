//! Which keys each agent gets, and for which servers.

use serde_json::json;

use super::{install_stand_ins, orka};
use crate::cases;
use crate::support::{Case, Ran, Run, World};

pub fn cases() -> Vec<Case> {
    let all = cases![
        an_agent_gets_only_its_own_keys,
        claude_codes_keys_follow_its_endpoint,
        claude_code_on_another_cloud_gets_no_key_of_anthropics,
        codexs_keys_follow_its_providers,
        pis_keys_follow_its_models,
        a_key_can_be_passed_in_clear,
        a_key_opens_no_closed_network,
        a_local_model_needs_no_option,
        a_bad_endpoint_stops_the_launch,
    ];
    all.into_iter().map(Case::user_only).collect()
}

const KEYS: &str = "ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN CLAUDE_CODE_OAUTH_TOKEN OPENAI_API_KEY CODEX_API_KEY OPENROUTER_API_KEY";

/// Runs `orka` for a user who has `variables`: each `NAME=VALUE`, or a name that holds a key.
fn launch(world: &World, variables: &str, words: &str, script: &str) -> Ran {
    install_stand_ins(world);
    let variables = variables.split_whitespace();
    let variables = variables.map(|one| one.split_once('=').unwrap_or((one, "hunter2")));
    let separator = (!words.contains(" -- ")).then_some("--");
    orka(world, words)
        .envs(variables)
        .args(separator)
        .arg(script)
        .run()
}

/// Each secret in the dry run, as `NAME URL`.
fn bound(world: &World, variables: &str, words: &str) -> Vec<String> {
    let plan = launch(world, variables, &format!("--dry-run {words}"), "").ok();
    let lines = plan
        .lines()
        .filter_map(|line| line.strip_prefix("# secret: "));
    let mut secrets = Vec::from_iter(lines.map(|line| line.replace(", for", "")));
    secrets.sort();
    secrets
}

fn an_agent_gets_only_its_own_keys(world: &World) {
    for (agent, own) in [
        (
            "claude",
            "ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN CLAUDE_CODE_OAUTH_TOKEN",
        ),
        ("codex", "CODEX_API_KEY OPENAI_API_KEY"),
        (
            "pi",
            "ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN OPENAI_API_KEY OPENROUTER_API_KEY",
        ),
    ] {
        let seen = launch(
            world,
            KEYS,
            &format!("--runtime {agent}"),
            "env | grep '_KEY=\\|_TOKEN=' | sort",
        )
        .ok();
        let expected = own
            .split(' ')
            .map(|name| format!("{name}=orka-{name}-placeholder"));
        assert_eq!(Vec::from_iter(seen.lines()), Vec::from_iter(expected));
    }
}

fn claude_codes_keys_follow_its_endpoint(world: &World) {
    let server = |variables: &str, options: &str| {
        bound(
            world,
            &format!("ANTHROPIC_API_KEY {variables}"),
            &format!("--runtime claude {options}"),
        )
        .concat()
    };
    world.write(
        ".claude/settings.json",
        r#"{"env": {"ANTHROPIC_BASE_URL": "https://project.test"}}"#,
    );
    assert_eq!(
        server("", ""),
        "ANTHROPIC_API_KEY https://api.anthropic.com:443"
    );
    let gateway = "ANTHROPIC_BASE_URL=https://gateway.test/anthropic";
    assert_eq!(
        server(gateway, ""),
        "ANTHROPIC_API_KEY https://gateway.test:443"
    );
    assert_eq!(
        server(gateway, "--env ANTHROPIC_BASE_URL=http://localhost:4000"),
        "ANTHROPIC_API_KEY http://localhost:4000"
    );
    assert_eq!(
        server(gateway, "--secret ANTHROPIC_API_KEY@given.test"),
        "ANTHROPIC_API_KEY https://given.test:443"
    );
    world.write(
        "~/.claude/settings.json",
        "\u{feff}{\"env\": {\"ANTHROPIC_BASE_URL\": \"https://user.test\"}}\r\n",
    );
    assert_eq!(
        server(gateway, ""),
        "ANTHROPIC_API_KEY https://user.test:443"
    );
}

fn claude_code_on_another_cloud_gets_no_key_of_anthropics(world: &World) {
    let bedrock =
        "ANTHROPIC_API_KEY AWS_SECRET_ACCESS_KEY CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=eu-west-1";
    let script = "echo $CLAUDE_CODE_USE_BEDROCK $CLAUDE_CODE_USE_VERTEX $AWS_REGION $CLOUD_ML_REGION $ANTHROPIC_API_KEY $AWS_SECRET_ACCESS_KEY";
    let ran = launch(world, bedrock, "--runtime claude", script);
    ran.fails(0, &["AWS keys cannot be kept outside"]);
    assert_eq!(ran.ok(), "1 eu-west-1");
    let expected = ["bedrock-runtime", "bedrock"].map(|service| {
        format!("AWS_BEARER_TOKEN_BEDROCK https://{service}.eu-west-1.amazonaws.com:443")
    });
    assert_eq!(
        bound(
            world,
            &format!("{bedrock} AWS_BEARER_TOKEN_BEDROCK"),
            "--runtime claude"
        ),
        expected
    );

    let vertex =
        "ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN CLAUDE_CODE_USE_VERTEX=true CLOUD_ML_REGION=global";
    let ran = launch(world, vertex, "--runtime claude", script);
    ran.fails(0, &["GOOGLE_APPLICATION_CREDENTIALS"]);
    assert_eq!(ran.ok(), "true global");
    let gateway = format!("{vertex} ANTHROPIC_VERTEX_BASE_URL=https://gateway.test/vertex");
    assert_eq!(
        bound(world, &gateway, "--runtime claude"),
        ["ANTHROPIC_AUTH_TOKEN https://gateway.test:443"]
    );
}

fn codexs_keys_follow_its_providers(world: &World) {
    let secrets = |arguments: &str| {
        bound(
            world,
            "OPENAI_API_KEY OWN_KEY",
            &format!("--runtime codex -- {arguments}"),
        )
    };
    assert_eq!(secrets(""), ["OPENAI_API_KEY https://api.openai.com:443"]);
    assert_eq!(
        secrets("-c openai_base_url=https://gateway.test/v1"),
        ["OPENAI_API_KEY https://gateway.test:443"]
    );
    assert_eq!(
        bound(
            world,
            "CODEX_API_KEY OPENAI_BASE_URL=https://old.test/v1",
            "--runtime codex"
        ),
        [
            "CODEX_API_KEY https://api.openai.com:443",
            "CODEX_API_KEY https://old.test:443"
        ]
    );
    let settings = "model_provider = 'own'\r\n[model_providers.own]\r\nbase_url = 'https://own.test/v1'\r\nenv_key = 'OWN_KEY'\r\n";
    world.write("~/.codex/config.toml", settings);
    assert_eq!(secrets(""), ["OWN_KEY https://own.test:443"]);
    let changed = "--config=model_providers.own={base_url='http://127.0.0.1:4000'}";
    assert_eq!(secrets(changed), ["OWN_KEY http://127.0.0.1:4000"]);
}

fn pis_keys_follow_its_models(world: &World) {
    let models = json!({"providers": {
        "anthropic": {"baseUrl": "https://gateway.test"},
        "own": {"baseUrl": "https://own.test/v1", "apiKey": "${OWN_KEY}", "headers": {"a": "$$NO_KEY"},
                "models": [{"baseUrl": "https://model.test"}]},
    }});
    world.write(
        "~/.pi/agent/models.json",
        format!("// A comment.\n{models}"),
    );
    let expected = [
        "ANTHROPIC_API_KEY https://gateway.test:443",
        "OPENROUTER_API_KEY https://openrouter.ai:443",
        "OWN_KEY https://model.test:443",
        "OWN_KEY https://own.test:443",
    ];
    assert_eq!(
        bound(
            world,
            "ANTHROPIC_API_KEY OPENROUTER_API_KEY OWN_KEY NO_KEY",
            ""
        ),
        expected
    );
}

fn a_key_can_be_passed_in_clear(world: &World) {
    let script = "echo $OPENAI_API_KEY $CODEX_API_KEY $ANTHROPIC_API_KEY";
    let ran = launch(world, KEYS, "--runtime codex --env OPENAI_API_KEY", script);
    assert_eq!(
        (&*ran.ok(), &*ran.stderr),
        ("hunter2 orka-CODEX_API_KEY-placeholder", "")
    );
    let ran = launch(world, KEYS, "--runtime codex --net host", script);
    ran.fails(
        0,
        &["with --net host the agent can read CODEX_API_KEY, OPENAI_API_KEY"],
    );
    assert_eq!(
        (&*ran.ok(), ran.stderr.lines().count()),
        ("hunter2 hunter2", 1)
    );
    launch(
        world,
        KEYS,
        "--engine podman --dry-run --secret OPENAI_API_KEY@site.test",
        "",
    )
    .fails(125, &["--secret"]);
}

fn a_key_opens_no_closed_network(world: &World) {
    for options in [
        "--dry-run --net none",
        "--dry-run --net none --allow-port 4000",
    ] {
        assert!(
            !launch(world, KEYS, options, "")
                .ok()
                .contains("allowed host")
        );
    }
    let plan = launch(
        world,
        "OPENAI_API_KEY",
        "--dry-run --allow-host site.test",
        "",
    )
    .ok();
    assert!(plan.contains("allowed host: api.openai.com:443"), "{plan}");
}

fn a_local_model_needs_no_option(world: &World) {
    let super::model::Model { port, heads, .. } = super::model::start("127.0.0.1:0", None, "");
    let script = format!(
        "bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port} && printf \"GET / HTTP/1.1\\r\\n\\r\\n\" >&3 && cat <&3'"
    );
    launch(world, "", "--runtime claude", &script).fails(1, &["refused"]);
    launch(
        world,
        &format!("ANTHROPIC_BASE_URL=http://localhost:{port}"),
        "--runtime claude",
        &script,
    )
    .ok();
    assert_eq!(*heads.lock().unwrap(), ["GET / HTTP/1.1"]);
}

fn a_bad_endpoint_stops_the_launch(world: &World) {
    for (url, words) in [
        ("https://me:hunter2@gateway.test", "password"),
        ("https://{host}", "not a host name"),
    ] {
        let ran = launch(
            world,
            &format!("{KEYS} ANTHROPIC_BASE_URL={url}"),
            "--runtime claude",
            "",
        );
        ran.fails(125, &[words]);
        assert!(!ran.stderr.contains("hunter2"), "{ran:#?}");
    }
}
