//! Remotes over HTTP: asking the host's git for each login, and naming the requests that get it.

use orka_host::describe;
use orka_policy::secrets::SecretRule;

use super::config::HostConfig;
use super::remotes::{Access, Remote};
use crate::logins::error::Error;
use crate::logins::host_programs;
use crate::logins::http_url::{HttpUrl, Login};
use crate::logins::netrc;

/// A rule for each of the `remotes` that is over HTTP and has a login.
pub(super) fn rules(config: &HostConfig<'_>, remotes: &[Remote]) -> Result<Vec<SecretRule>, Error> {
    let mut rules = Vec::new();
    for remote in remotes {
        let text = String::from_utf8_lossy(&remote.url);
        let Some(url) = HttpUrl::parse(&text) else {
            continue;
        };
        let label = format!("git's login for {}", remote.name);
        let scope = url.scope(paths(&url.path, remote.access), &[]);
        let rule = login(config, &text, &url)?.map(|login| login.rule(label.clone(), scope));
        match rule {
            Some(Ok(rule)) => rules.push(rule),
            Some(Err(cause)) => {
                (config.programs.caller.notify)(&format!("{label} is not used, because it {cause}"))
            }
            None => {}
        }
    }
    Ok(rules)
}

/// What git and Git LFS ask for. The rest of a code host's pages below the repository stay out.
fn paths(repository: &str, access: Access) -> Vec<String> {
    let ends = match access {
        Access::Lfs => return vec![repository.to_owned()],
        Access::Fetch => "info/refs info/lfs gitlab-lfs git-upload-pack",
        Access::Push => "info/refs info/lfs gitlab-lfs git-upload-pack git-receive-pack",
    };
    // Git LFS adds the ending, and some servers redirect to it.
    let with_ending = (!repository.ends_with(".git")).then(|| format!("{repository}.git"));
    let names = [repository.to_owned()].into_iter().chain(with_ending);
    let paths = names.flat_map(|name| ends.split(' ').map(move |end| format!("{name}/{end}")));
    paths.collect()
}

/// In the order in which git tries them.
fn login(config: &HostConfig<'_>, text: &str, url: &HttpUrl) -> Result<Option<Login>, Error> {
    let has_password =
        |login: &Login| matches!(login, Login::Basic { password, .. } if !password.is_empty());
    let found = extra_header(config, url)?.or(url.login.clone().filter(has_password));
    if found.is_some() {
        return Ok(found);
    }
    Ok(match netrc::login_for(url, &config.programs.caller)? {
        Some(login) => Some(login),
        // A user's name alone may be a token.
        None => ask_helper(config, text, url)?.or(url.login.clone()),
    })
}

/// CI services leave their token in this setting.
fn extra_header(config: &HostConfig<'_>, url: &HttpUrl) -> Result<Option<Login>, Error> {
    if !(config.settings.iter()).any(|(name, _)| name.ends_with(b".extraheader")) {
        return Ok(None);
    }
    let mut git = config.git();
    git.args([
        "config",
        "--get-urlmatch",
        "http.extraheader",
        &url.to_string(),
    ]);
    let output = host_programs::run(&mut git, b"", None)?;
    let header = String::from_utf8_lossy(&output.stdout);
    let header = header.split_once(':');
    let header = header.filter(|(name, _)| name.trim().eq_ignore_ascii_case("authorization"));
    Ok(header.and_then(|(name, value)| Login::header(name, value)))
}

fn ask_helper(config: &HostConfig<'_>, text: &str, url: &HttpUrl) -> Result<Option<Login>, Error> {
    let is_helper = |name: &[u8]| name.starts_with(b"credential.") && name.ends_with(b".helper");
    let helpers = Vec::from_iter(config.settings.iter().filter(|(name, _)| is_helper(name)));
    if helpers.is_empty() {
        return Ok(None);
    }
    for (_, helper) in helpers {
        config.programs.check("credential.helper", helper)?;
    }
    let mut git = config.git();
    // A public repository needs no login, so the user must not be asked for one at each launch.
    git.args(["-c", "credential.interactive=false", "credential", "fill"]);
    git.envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_ASKPASS", "")]);
    let question = format!("capability[]=authtype\nurl={text}\n\n");
    let output = match host_programs::run(&mut git, question.as_bytes(), None) {
        Ok(output) => output,
        Err(error) => {
            let cause = describe(&error);
            return Err(Error::Git(format!(
                "the credential helper for {url} failed: {cause}"
            )));
        }
    };
    let answer = String::from_utf8_lossy(&output.stdout);
    let field =
        |name: &str| (answer.lines()).find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    Ok(
        match ["authtype", "credential", "username", "password"].map(field) {
            _ if output.status != 0 => None,
            [Some(scheme), Some(token), ..] => {
                Login::header("Authorization", &format!("{scheme} {token}"))
            }
            [_, _, Some(user), Some(password)] => Some(Login::basic(user, password)),
            _ => None,
        },
    )
}
