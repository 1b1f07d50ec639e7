//! Git's configuration files: reading them, writing them, and telling what their settings can do.

use std::io;
use std::path::{Path, PathBuf};

use super::files::{self, LARGEST_TEXT, path_of};

/// Git's own limit on nested includes.
pub(super) const DEEPEST_INCLUDE: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Setting {
    /// In lower case, as is `key`.
    pub(super) section: String,
    pub(super) subsection: Option<Vec<u8>>,
    pub(super) key: String,
    /// `None` for a key on its own, which means true.
    pub(super) value: Option<Vec<u8>>,
}

impl Setting {
    pub(super) fn new(section: &str, subsection: Option<&[u8]>, key: &str, value: &[u8]) -> Self {
        Self {
            section: section.to_owned(),
            subsection: subsection.map(<[u8]>::to_vec),
            key: key.to_owned(),
            value: Some(value.to_vec()),
        }
    }

    pub(super) fn name(&self) -> Vec<u8> {
        let parts = [
            Some(self.section.as_bytes()),
            self.subsection.as_deref(),
            Some(self.key.as_bytes()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(&b'.')
    }

    pub(super) fn is(&self, section: &str, key: &str) -> bool {
        self.section == section && self.key == key && self.subsection.is_none()
    }

    /// The value as a path, in which `~/` is `home` and a relative path starts at `base`.
    pub(super) fn path(&self, base: &Path, home: &Path) -> Option<PathBuf> {
        let path = path_of(self.value.as_deref().filter(|value| !value.is_empty())?);
        Some(
            path.strip_prefix("~")
                .map_or_else(|_| base.join(path), |rest| home.join(rest)),
        )
    }

    /// The file that this setting of `file` includes, under whatever condition.
    pub(super) fn included(&self, file: &Path, home: &Path) -> Option<PathBuf> {
        let includes = matches!(&*self.section, "include" | "includeif") && self.key == "path";
        includes.then(|| self.path(file.parent()?, home))?
    }

    /// Whether it is known to name no program and no file for git to use.
    pub(super) fn is_inert(&self) -> bool {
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

    /// Whether it is known to have git run a program, load code or settings, or read, write or
    /// connect somewhere else.
    pub(super) fn is_dangerous(&self) -> bool {
        const SECTIONS: &str = "browser bundle difftool filter gitcvs guitool hook imap instaweb man \
            mergetool pager protocol sendemail trace2 url";
        // The ends of keys. A merge strategy and a tool's name lead to programs too.
        const PROGRAMS: &str = "askpass browser cmd command difffilter driver editor external fsmonitor \
            helper hook mergeoptions octopus pager prog program receivepack textconv tool tunnel twohead \
            uploadpack vcs";
        const PLACES: &str = "bundleuri cainfo curloptresolve dir directory file insteadof path pinnedpubkey \
            proxy repackfilterto skiplist sslcert sslkey storage worktree";
        const NAMES: &str = "commit.template format.bcc format.cc format.headers format.suffix format.to \
            http.sslverify lfs.pushurl lfs.url maintenance.repo remote.lfspushurl remote.lfsurl";
        let ends_with = |ends: &str| ends.split(' ').any(|end| self.key.ends_with(end));
        let value = self.value.as_deref().unwrap_or(b"true");
        let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'-';
        let names_a_program = SECTIONS.split(' ').any(|name| name == self.section)
            || ends_with(PROGRAMS)
            || value.starts_with(b"!")
            // Many of git's own commands run or write what their arguments name.
            || self.section == "alias" && !value.iter().all(is_word);
        let names_a_place = ends_with(PLACES) && self.key != "usehttppath"
            || (NAMES.split(' '))
                .any(|name| name.split_once('.') == Some((&self.section, &self.key)));
        // As a program, either does nothing. As a path, it is one like any other.
        let is_switch = matches!(value, b"true" | b"false");
        (names_a_place || names_a_program && !is_switch) && !self.is_inert()
    }

    /// The setting with no credential in it; `None` if nothing else is left.
    pub(super) fn without_credentials(&self) -> Option<Self> {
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

/// `text` without the logins of the URLs in it. Over HTTP a user name alone is often a token; for
/// ssh it is only a name.
fn without_logins(mut text: &[u8]) -> Vec<u8> {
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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Config {
    pub(super) settings: Vec<Setting>,
    /// Whether the file had one, as a setting that is commented out.
    has_credential_in_comment: bool,
}

impl FromIterator<Setting> for Config {
    fn from_iter<I: IntoIterator<Item = Setting>>(settings: I) -> Self {
        Self {
            settings: Vec::from_iter(settings),
            has_credential_in_comment: false,
        }
    }
}

impl Config {
    /// The file at the real path `path`; empty if there is none.
    pub(super) fn read(path: &Path) -> io::Result<Self> {
        let content = files::read(path, LARGEST_TEXT)?.unwrap_or_default();
        Self::parse(&content).ok_or_else(|| files::damaged(path))
    }

    /// As [`Config::read`], but also empty if it is not [`files::usable`].
    pub(super) fn read_if_usable(path: &Path) -> io::Result<Self> {
        Ok(files::usable(Self::read(path))?.unwrap_or_default())
    }

    /// `None` if git would refuse it too.
    pub(super) fn parse(content: &[u8]) -> Option<Self> {
        let mut text = Text {
            rest: content
                .strip_prefix("\u{feff}".as_bytes())
                .unwrap_or(content),
            has_credential_in_comment: false,
        };
        let (mut section, mut subsection) = (String::new(), None);
        let mut settings = Vec::new();
        // Each setting holds a copy of its section's name, which must not multiply without end.
        let mut room = 4 * LARGEST_TEXT as usize;
        while let Some(&first) = text.rest.first() {
            if first.is_ascii_alphabetic() {
                room = room.checked_sub(section.len() + subsection.as_ref().map_or(0, Vec::len))?;
                let key = text.name(b"-");
                let value = match text.after_blanks() {
                    b'\n' => None,
                    b'=' => Some(text.value()?),
                    _ => return None,
                };
                settings.push(Setting {
                    section: section.clone(),
                    subsection: subsection.clone(),
                    key,
                    value,
                });
                continue;
            }
            match text.next() {
                b'#' | b';' => text.skip_comment(),
                b'[' => (section, subsection) = text.header()?,
                b' ' | b'\t' | b'\r' | b'\n' => {}
                _ => return None,
            }
        }
        Some(Self {
            settings,
            has_credential_in_comment: text.has_credential_in_comment,
        })
    }

    pub(super) fn last(&self, section: &str, key: &str) -> Option<&Setting> {
        self.settings
            .iter()
            .rfind(|setting| setting.is(section, key))
    }

    pub(super) fn value(&self, section: &str, key: &str) -> Option<&[u8]> {
        self.last(section, key)?.value.as_deref()
    }

    pub(super) fn without_credentials(&self) -> Self {
        self.settings
            .iter()
            .filter_map(Setting::without_credentials)
            .collect()
    }

    pub(super) fn render(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let mut current = None;
        for Setting {
            section,
            subsection,
            key,
            value,
        } in &self.settings
        {
            if current.replace((section, subsection)) != Some((section, subsection))
                && (!section.is_empty() || subsection.is_some())
            {
                out.push(b'[');
                out.extend(section.bytes());
                if let Some(subsection) = subsection {
                    out.push(b' ');
                    out.extend(quoted(subsection));
                }
                out.extend(b"]\n");
            }
            out.push(b'\t');
            out.extend(key.bytes());
            if let Some(value) = value {
                out.extend(b" = ");
                out.extend(quoted(value));
            }
            out.push(b'\n');
        }
        out
    }
}

/// `text` in the double quotes of configuration and attribute files.
pub(super) fn quoted(text: &[u8]) -> Vec<u8> {
    let mut out = vec![b'"'];
    for &byte in text {
        match byte {
            b'\n' => out.extend(b"\\n"),
            b'"' | b'\\' => out.extend([b'\\', byte]),
            _ => out.push(byte),
        }
    }
    out.push(b'"');
    out
}

struct Text<'a> {
    rest: &'a [u8],
    has_credential_in_comment: bool,
}

impl Text<'_> {
    /// CRLF and the end of the text both read as a line break.
    fn next(&mut self) -> u8 {
        if self.rest.starts_with(b"\r\n") {
            self.rest = &self.rest[1..];
        }
        self.rest.split_off_first().map_or(b'\n', |&byte| byte)
    }

    fn skip_comment(&mut self) {
        let line = self
            .rest
            .split(|&byte| byte == b'\n')
            .next()
            .unwrap_or_default();
        self.rest = &self.rest[line.len()..];
        self.next();
        let key = &line[..line.iter().position(|&byte| byte == b'=').unwrap_or(0)];
        let key = String::from_utf8_lossy(key).trim().to_ascii_lowercase();
        let setting = Setting::new("", None, &key, line);
        self.has_credential_in_comment |= setting.without_credentials() != Some(setting);
    }

    fn after_blanks(&mut self) -> u8 {
        loop {
            match self.next() {
                b' ' | b'\t' | b'\r' => {}
                other => return other,
            }
        }
    }

    fn name(&mut self, punctuation: &[u8]) -> String {
        let fits = |byte: &&u8| byte.is_ascii_alphanumeric() || punctuation.contains(byte);
        let (name, rest) = self
            .rest
            .split_at(self.rest.iter().take_while(fits).count());
        self.rest = rest;
        String::from_utf8_lossy(name).to_ascii_lowercase()
    }

    fn header(&mut self) -> Option<(String, Option<Vec<u8>>)> {
        let name = self.name(b"-.");
        // The old spelling, [section.subsection].
        let (section, dotted) = name
            .split_once('.')
            .map_or((&*name, None), |(a, b)| (a, Some(b)));
        match self.after_blanks() {
            b']' => return Some((section.to_owned(), dotted.map(Vec::from))),
            b'"' => {}
            _ => return None,
        }
        let mut subsection = dotted.map_or_else(Vec::new, |start| format!("{start}.").into());
        loop {
            let byte = match self.next() {
                b'"' => break,
                b'\\' => self.next(),
                other => other,
            };
            subsection.push(Some(byte).filter(|&byte| byte != b'\n')?);
        }
        (self.next() == b']').then(|| (section.to_owned(), Some(subsection)))
    }

    fn value(&mut self) -> Option<Vec<u8>> {
        let (mut value, mut kept, mut in_quotes) = (Vec::new(), 0, false);
        loop {
            match self.next() {
                b'\n' if in_quotes => return None,
                b'\n' => break,
                b'#' | b';' if !in_quotes => {
                    self.skip_comment();
                    break;
                }
                blank @ (b' ' | b'\t' | b'\r') if !in_quotes => {
                    value.extend((!value.is_empty()).then_some(blank));
                    continue;
                }
                b'"' => in_quotes = !in_quotes,
                b'\\' => match self.next() {
                    b'\n' => {}
                    b't' => value.push(b'\t'),
                    b'b' => value.push(8),
                    b'n' => value.push(b'\n'),
                    same @ (b'\\' | b'"') => value.push(same),
                    _ => return None,
                },
                other => value.push(other),
            }
            kept = value.len();
        }
        // Git's strings end at a zero byte.
        value.truncate(
            value[..kept]
                .iter()
                .position(|&byte| byte == 0)
                .unwrap_or(kept),
        );
        Some(value)
    }
}
