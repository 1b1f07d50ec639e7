//! The built-in lists of `--allow-host`.

use crate::cases;
use crate::support::{Case, World};

pub fn cases() -> Vec<Case> {
    cases![a_list_stands_for_its_hosts.user_only()]
}

fn a_list_stands_for_its_hosts(world: &World) {
    let described = |options: &[&str]| world.sandbox(&[options, &["--dry-run"]].concat(), "true");
    for (list, host) in [
        ("@npm", "registry.npmjs.org"),
        ("@pypi", "files.pythonhosted.org"),
        ("@crates", "static.crates.io"),
        ("@go", "sum.golang.org"),
        ("@maven", "repo.maven.apache.org"),
        ("@github", "github.com:22"),
        ("@claude-code", "platform.claude.com"),
        ("@codex", "auth.openai.com"),
        ("@pi", "auth.openai.com"),
    ] {
        let text = described(&["--allow-host", list]).ok();
        assert!(text.contains(&format!("allowed host: {host}")), "{text}");
    }
    described(&["--allow-host", "@nmp"]).fails(125, &["no such list", "@npm, @pypi"]);
    world.write(".orka.yaml", "allow-host: ['@pypi']\n");
    assert!(described(&[]).ok().contains("allowed host: pypi.org"));
}
