//! The project's own remotes: those that the user has given its repository and its submodules.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use orka_host::Printable;
use orka_policy::git::Authorship;

use super::config::{HostConfig, with_subsection};
use crate::logins::error::Error;

/// One URL of a remote.
pub(super) struct Remote {
    /// For messages.
    pub(super) name: String,
    /// As git uses it, after `insteadOf`. It may hold a login.
    pub(super) url: Vec<u8>,
    pub(super) access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Access {
    /// It is the address of a Git LFS server, and not of a repository.
    Lfs,
    /// The remote has another URL for pushing.
    Fetch,
    Push,
}

/// Each URL once. The user is told of those that a sandbox has added, which are left out.
pub(super) fn find(config: &HostConfig<'_>) -> Result<Vec<Remote>, Error> {
    let Some(repository) = &config.repository else {
        return Ok(Vec::new());
    };
    let (mut own, mut suspect) = (Vec::new(), Vec::new());
    let modules = repository.submodules.iter();
    let modules = modules.map(|module| (&module.settings, &module.authorship));
    for (settings, authorship) in [(&config.settings, &repository.authorship)]
        .into_iter()
        .chain(modules)
    {
        add(config, settings, authorship, &mut own, &mut suspect)?;
    }
    own.sort_by(|one, other| (&one.url, other.access).cmp(&(&other.url, one.access)));
    own.dedup_by(|later, first| later.url == first.url);

    suspect.retain(|remote| !own.iter().any(|other| other.url == remote.url));
    let mut names = Vec::from_iter(suspect.into_iter().map(|remote| remote.name));
    names.sort();
    names.dedup();
    if !names.is_empty() {
        (config.programs.caller.notify)(&format!(
            "a sandbox has set the URL of {}, so it gets no credentials; check it, then run: orka-run trust --remotes",
            names.join(", ")
        ));
    }
    Ok(own)
}

fn add(
    config: &HostConfig<'_>,
    settings: &[(Vec<u8>, Vec<u8>)],
    authorship: &Authorship,
    own: &mut Vec<Remote>,
    suspect: &mut Vec<Remote>,
) -> Result<(), Error> {
    let mut push = |name: &[u8], written: &[u8], url: Option<Vec<u8>>, access| {
        let url = url.or_else(|| rewritten(config, written, "insteadof"));
        let remote = Remote {
            name: Printable(OsStr::from_bytes(name)).to_string(),
            url: url.unwrap_or_else(|| written.to_vec()),
            access,
        };
        match authorship.is_url_suspect(written)? {
            true => suspect.push(remote),
            false => own.push(remote),
        }
        Ok::<(), Error>(())
    };
    let push_urls = with_subsection(settings, "remote", "pushurl");
    for &(name, url) in &push_urls {
        push(name, url, None, Access::Push)?;
    }
    let submodules = with_subsection(settings, "submodule", "url");
    for (name, url) in with_subsection(settings, "remote", "url")
        .into_iter()
        .chain(submodules)
    {
        push(name, url, None, Access::Fetch)?;
        if !push_urls.iter().any(|(other, _)| *other == name) {
            push(
                name,
                url,
                rewritten(config, url, "pushinsteadof"),
                Access::Push,
            )?;
        }
    }
    for (name, url) in settings {
        let is_lfs = [&b"lfs.url"[..], b"lfs.pushurl"].contains(&&name[..])
            || name.starts_with(b"remote.")
                && (name.ends_with(b".lfsurl") || name.ends_with(b".lfspushurl"));
        if is_lfs {
            push(b"Git LFS", url, None, Access::Lfs)?;
        }
    }
    Ok(())
}

/// `url` with the longest of the prefixes in `url.*.KEY` replaced, if it has one.
fn rewritten(config: &HostConfig<'_>, url: &[u8], key: &str) -> Option<Vec<u8>> {
    let rules = with_subsection(&config.settings, "url", key).into_iter();
    let matching = rules.filter_map(|(base, prefix)| Some((base, url.strip_prefix(prefix)?)));
    let (base, rest) = matching.min_by_key(|(_, rest)| rest.len())?;
    Some([base, rest].concat())
}
