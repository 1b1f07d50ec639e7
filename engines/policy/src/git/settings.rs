//! What git's settings can do, and which of them hold credentials.

use super::format::config::{Config, Setting};
use super::format::refs::is_valid_name;

impl Config {
    pub(crate) fn without_credentials(&self) -> Self {
        self.settings
            .iter()
            .filter_map(Setting::without_credentials)
            .collect()
    }
}

impl Setting {
    /// Whether it makes git sign something that the sandbox has no key for. With `can_sign`, it has
    /// one for commits and tags.
    pub(crate) fn needs_missing_key(&self, can_sign: bool) -> bool {
        match (&*self.section, &*self.key) {
            ("commit" | "tag", "gpgsign") | ("tag", "forcesignannotated") => !can_sign,
            ("push", "gpgsign") => true,
            _ => false,
        }
    }

    /// Whether it is known to name no program and no file for git to use.
    pub(crate) fn is_inert(&self) -> bool {
        let keys = match &*self.section {
            "core" => {
                "repositoryformatversion filemode bare logallrefupdates ignorecase symlinks \
                 precomposeunicode autocrlf eol sparsecheckout sparsecheckoutcone \
                 sharedrepository longpaths quotepath untrackedcache"
            }
            "extensions" => "objectformat worktreeconfig partialclone relativeworktrees",
            "remote" => {
                "url pushurl fetch tagopt mirror prune promisor partialclonefilter gh-resolved"
            }
            "branch" => "remote pushremote merge rebase description vscode-merge-base",
            "submodule" => "url active branch",
            "user" => "name email",
            "commit" | "tag" => "gpgsign",
            "init" => "defaultbranch",
            "index" => "sparse",
            "pull" => "rebase ff",
            "push" => "default autosetupremote",
            "fetch" => "prune",
            "receive" => "denynonfastforwards",
            "advice" => "detachedhead",
            "gc" => "auto",
            "lfs" => "repositoryformatversion",
            _ => "",
        };
        keys.split(' ')
            .any(|key| key == self.key && !key.is_empty())
            || self.is("extensions", "refstorage") && self.value.as_deref() == Some(b"reftable")
    }

    /// Whether git would accept the value of this deliverable setting. A bad value would make every
    /// git command on the host fail.
    pub(crate) fn is_well_formed(&self) -> bool {
        let is_among = |words: &str| {
            self.value.as_ref().is_none_or(|value| {
                words
                    .split(' ')
                    .any(|word| value.eq_ignore_ascii_case(word.as_bytes()))
            })
        };
        let is_boolean = is_among("true false yes no on off 1 0");
        match (&*self.section, &*self.key, self.value.as_deref()) {
            ("remote", "mirror" | "prune" | "promisor", _)
            | ("core", "sparsecheckout" | "sparsecheckoutcone", _)
            | ("index", "sparse", _) => is_boolean,
            ("submodule", "active", _) if self.subsection.is_some() => is_boolean,
            ("branch", "rebase", _) => is_boolean || is_among("merges m interactive i"),
            (.., None) => false,
            ("remote", "fetch" | "push", Some(refspec)) => is_refspec(refspec),
            ("submodule", "active", Some(pathspec)) => {
                !pathspec.is_empty()
                    && !pathspec.starts_with(b"/")
                    && !pathspec.windows(2).any(|pair| pair == b"..")
            }
            _ => true,
        }
    }

    /// The setting with no credential in it; `None` if nothing else is left.
    pub(crate) fn without_credentials(&self) -> Option<Self> {
        const ENDINGS: [&str; 8] = [
            "extraheader",
            "cookiefile",
            "token",
            "password",
            "pass",
            "secret",
            "apikey",
            "api-key",
        ];
        if self.section == "credential" || ENDINGS.iter().any(|end| self.key.ends_with(end)) {
            return None;
        }
        Some(Self {
            subsection: self.subsection.as_deref().map(without_logins),
            value: self
                .value
                .as_deref()
                .map(|value| match without_logins(value) {
                    // A proxy needs no scheme.
                    proxy if self.key == "proxy" => proxy
                        .rsplit(|&byte| byte == b'@')
                        .next()
                        .unwrap_or_default()
                        .to_vec(),
                    other => other,
                }),
            ..self.clone()
        })
    }
}

fn is_refspec(text: &[u8]) -> bool {
    let (is_negative, text) = (
        text.starts_with(b"^"),
        text.strip_prefix(b"+")
            .or(text.strip_prefix(b"^"))
            .unwrap_or(text),
    );
    let stars = |side: &[u8]| side.iter().filter(|&&byte| byte == b'*').count();
    let is_name = |side: &[u8]| {
        let filled = side
            .iter()
            .map(|&byte| if byte == b'*' { b'x' } else { byte });
        stars(side) < 2 && is_valid_name(&Vec::from_iter(b"refs/".iter().copied().chain(filled)))
    };
    match Vec::from_iter(text.split(|&byte| byte == b':'))[..] {
        [source] => is_name(source) && (is_negative || stars(source) == 0),
        // A fetch must not be able to write replace refs either.
        [source, dest] => {
            !is_negative
                && is_name(source)
                && is_name(dest)
                && stars(source) == stars(dest)
                && !dest.starts_with(b"refs/replace/")
        }
        _ => false,
    }
}

/// `text` without the logins of the URLs in it. Over HTTP a user name alone is often a token; for
/// ssh it is only a name.
pub(crate) fn without_logins(mut text: &[u8]) -> Vec<u8> {
    let mut clean = Vec::with_capacity(text.len());
    while let Some(at) = text.windows(3).position(|mark| mark == b"://") {
        let (scheme, rest) = text.split_at(at + 3);
        clean.extend(scheme);
        let authority = rest
            .split(|byte| b"/ \t\n".contains(byte))
            .next()
            .unwrap_or_default();
        text = match authority.iter().rposition(|&byte| byte == b'@') {
            Some(at) if !scheme.ends_with(b"ssh://") || authority[..at].contains(&b':') => {
                &rest[at + 1..]
            }
            _ => rest,
        };
    }
    clean.extend(text);
    clean
}
