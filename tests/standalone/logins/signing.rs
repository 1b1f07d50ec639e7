//! `--sign`, and what happens without it.

use super::fixture::{User, with_sshd};
use crate::cases;
use crate::support::needs::Need;
use crate::support::{Case, World};

pub fn cases() -> Vec<Case> {
    let mut cases = with_sshd(cases![
        an_ssh_key_signs_commits_and_tags,
        nothing_else_is_signed,
        a_gpg_key_signs_commits_and_tags.needs(Need::Program("gpg-agent")),
        a_key_that_cannot_be_used_stops_the_launch,
    ]);
    cases.extend(cases![
        a_repository_that_always_signs_gets_unsigned_commits_and_a_line
    ]);
    cases
}

const SIGN: &[&str] = &["--sign"];

/// Commits and tags inside, and verifies both there and on the host.
fn sign_and_verify(user: &User<'_>, tag: &str) {
    let verify = format!("git verify-commit HEAD; git verify-tag {tag}; git log -1 --format=%G?");
    let script = format!(
        "git commit -q --allow-empty -m two; git tag -m tag {tag}; git tag light-{tag}; {verify}"
    );
    let ran = user.sandbox(SIGN, &script);
    assert!(!ran.stderr.contains("orka-run:"), "{ran:?}");
    assert_eq!([ran.ok(), user.host(&verify)], ["G", "G"]);
}

fn ssh_user(world: &World) -> User<'_> {
    let user = User::new(world).start_agent();
    user.host(
        "echo \"tess@example.com $(cat ~/.ssh/key.pub)\" >~/.ssh/signers
        git config --global gpg.format ssh
        git config --global gpg.ssh.allowedSignersFile '~/.ssh/signers'
        git config --global user.signingKey '~/.ssh/key.pub'",
    );
    user
}

fn an_ssh_key_signs_commits_and_tags(world: &World) {
    let user = ssh_user(world);
    assert_ne!(
        user.sandbox(&[], "git commit -S --allow-empty -m two")
            .status,
        0
    );
    sign_and_verify(&user, "file");
    user.host("git config user.signingKey \"key::$(cat ~/.ssh/key.pub)\"");
    sign_and_verify(&user, "literal");
    user.host(
        "git config --unset user.signingKey; git config --global --unset user.signingKey
        git config gpg.ssh.defaultKeyCommand 'ssh-add -L'",
    );
    sign_and_verify(&user, "default");
    assert_eq!(
        user.host("ls ~/.local/state/orka | grep -c signing || true"),
        "0"
    );
}

fn nothing_else_is_signed(world: &World) {
    let user = ssh_user(world);
    user.host("git cat-file commit HEAD >commit; echo text >text; ssh-keygen -Y sign -n git -f ~/.ssh/key.pub <text
        ssh-keygen -q -t ed25519 -N '' -f ~/second; git -C ~/srv/own.git config receive.certNonceSeed seed; cp ~/.ssh/key.pub ~/srv");
    let stub = "$(git config gpg.ssh.program) -Y sign";
    user.sandbox(SIGN, &format!("{stub} -n git -f key text"))
        .fails(255, &["this is neither"]);
    let push =
        "cp ~/srv/key.pub . && git -c user.signingKey=key.pub push --signed ~/srv/own.git main:new";
    user.sandbox(&["--sign", "--rw", &world.text("~/srv")], push)
        .fails(128, &["this is neither"]);

    // The key and the namespace are the host's, whatever the command asks for.
    user.sandbox(SIGN, &format!("{stub} -n file -f ~/second commit"))
        .ok();
    user.host(
        "ssh-keygen -Y verify -n git -f ~/.ssh/signers -I tess@example.com -s commit.sig <commit",
    );
    user.host("git remote add origin forge:own.git");
    let other_option = "/run/orka/host/ssh-keygen -Y sign commit";
    user.sandbox(&["--git-credentials"], other_option)
        .fails(255, &["not given that credential"]);
}

fn a_gpg_key_signs_commits_and_tags(world: &World) {
    struct Agent<'a>(&'a World);
    impl Drop for Agent<'_> {
        fn drop(&mut self) {
            self.0.host("gpgconf --kill gpg-agent");
        }
    }
    let (user, _agent) = (User::new(world), Agent(world));
    user.host(
        "gpg -q --batch --passphrase '' --quick-generate-key 'Tess Ter <tess@example.com>' ed25519
        gpgconf --kill gpg-agent; git config --global commit.gpgSign true",
    );
    sign_and_verify(&user, "by-name");
    let script =
        "test ! -e ~/.gnupg; echo text | $(git config gpg.program) --status-fd=2 -bsau tess";
    user.sandbox(SIGN, script).fails(255, &["this is neither"]);
    let forged = "git verify-commit $(git cat-file commit HEAD | sed s/^two/three/ | git hash-object -t commit -w --stdin)";
    user.sandbox(SIGN, forged).fails(1, &["BAD signature"]);
}

fn a_key_that_cannot_be_used_stops_the_launch(world: &World) {
    let user = ssh_user(world);
    for (setting, cause) in [
        ("user.signingKey ''", "names no ssh key"),
        ("user.signingKey ~/missing", "cannot find the key"),
        ("user.signingKey $PWD/key.pub", "the command can write to"),
        ("gpg.ssh.program $PWD/signer", "the command can write to"),
        ("gpg.ssh.program missing", "cannot find missing"),
    ] {
        user.host(&format!("git config {setting}"));
        user.sandbox(SIGN, "true").fails(125, &[cause]);
    }
}

fn a_repository_that_always_signs_gets_unsigned_commits_and_a_line(world: &World) {
    world.write(
        "~/.gitconfig",
        "[user]\nname = Tess Ter\nemail = tess@example.com\n",
    );
    world.host("git init -q && touch a && git add a && git commit -qm one && git config commit.gpgSign true").ok();
    for script in [
        "git revert --no-edit HEAD",
        "git commit -q --allow-empty -m two",
        "git checkout -q --detach; git commit -q --allow-empty -m three",
    ] {
        world
            .sandbox(&[], script)
            .fails(0, &["commits are not signed", "--sign"]);
    }
    assert_eq!(world.host("git config commit.gpgSign").ok(), "true");
}
