//! Remotes over HTTP.

use super::fixture::{TOKEN, User, with_sshd};
use crate::cases;
use crate::support::needs::GIT_LFS;
use crate::support::{Case, World};

pub fn cases() -> Vec<Case> {
    with_sshd(cases![
        git_and_git_lfs_use_the_credential_helper.needs(GIT_LFS),
        no_other_request_gets_the_login,
        the_default_network_reaches_the_remote_and_an_allow_list_stays,
        gits_other_places_for_a_login_work,
    ])
}

const NETWORK: &[&str] = &["--allow-host", "site.test", "--allow-host", "127.0.0.2"];
const GRANT: &[&str] = &[
    "--git-credentials",
    "--allow-host",
    "site.test",
    "--allow-host",
    "127.0.0.2",
];
const NO_LOGIN: &str = "could not read Username";

fn user(world: &World) -> User<'_> {
    let user = User::new(world).start_web_server();
    world.write(
        "~/.git-credentials",
        format!("https://me:{TOKEN}@site.test\n"),
    );
    user.host("git config --global credential.helper store; git remote add origin https://site.test/own.git");
    user
}

fn git_and_git_lfs_use_the_credential_helper(world: &World) {
    let user = user(world);
    user.host("git lfs install; git lfs track big; echo large >big; git add .; git commit -qm two");
    user.sandbox(NETWORK, "git fetch").fails(128, &[NO_LOGIN]);
    let script = "head -c 3000000 /dev/urandom >random; git add random; git commit -qm three; git push -qu origin main >&2
        git clone -q https://site.test/own.git /tmp/again; cmp random /tmp/again/random; cat /tmp/again/big";
    assert_eq!(user.sandbox(GRANT, script).ok(), "large");
    assert_eq!(
        user.host("git -C ~/srv/own.git log -1 --format=%s"),
        "three"
    );
    user.assert_token_is_outside(GRANT);
    let on_hosts_network = user.sandbox(&["--git-credentials", "--net", "host"], "git fetch");
    on_hosts_network.fails(128, &[NO_LOGIN, "leave out --net host"]);
}

fn no_other_request_gets_the_login(world: &World) {
    let user = user(world);
    user.host("git ls-remote https://site.test/other.git; rm ~/requests");
    user.sandbox(
        GRANT,
        "git remote add other https://site.test/other.git; git fetch other",
    )
    .fails(128, &[NO_LOGIN]);
    user.sandbox(GRANT, "git fetch other")
        .fails(128, &[NO_LOGIN, "trust --remotes"]);
    let script = "for url in https://site.test/api/user https://site.test/own.git/settings http://site.test/own.git/info/refs \
            https://site.test/own.git/info/refs/../../../other.git/info/refs https://site.test/own.git/info/refs
        do curl -s --path-as-is $url >/dev/null; done";
    user.sandbox(GRANT, script).ok();
    assert_eq!(
        user.host("grep -v ^without ~/requests"),
        "with GET /own.git/info/refs"
    );
}

fn gits_other_places_for_a_login_work(world: &World) {
    let user = user(world);
    user.host("rm ~/.git-credentials");
    let ran = user.sandbox(GRANT, "git fetch");
    assert!(
        ran.stderr.starts_with("fatal: could not read Username"),
        "{ran:?}"
    );
    for (give, take_back) in [
        (
            format!("git remote set-url origin https://me:{TOKEN}@site.test/own.git"),
            "git remote set-url origin https://site.test/own.git",
        ),
        (
            format!(
                "git config http.https://site.test/.extraHeader 'AUTHORIZATION: bearer {TOKEN}'"
            ),
            "git config --remove-section http.https://site.test/",
        ),
        (
            format!("echo machine site.test login me password {TOKEN} >~/.netrc"),
            "git remote set-url origin http://site.test/own.git",
        ),
        ("true".into(), "true"),
    ] {
        user.host(&give);
        user.sandbox(GRANT, "git fetch -q").ok();
        user.assert_token_is_outside(GRANT);
        user.host(take_back);
    }
}

fn the_default_network_reaches_the_remote_and_an_allow_list_stays(world: &World) {
    let user = user(world);
    world.write(
        "~/.git-credentials",
        format!("http://me:{TOKEN}@localhost:8080\n"),
    );
    user.host("git remote set-url origin http://localhost:8080/own.git");
    user.sandbox(&["--git-credentials"], "git fetch -q").ok();
    user.sandbox(GRANT, "git fetch -q")
        .fails(128, &["localhost"]);
}
