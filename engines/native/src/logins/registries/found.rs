//! What the search of the package managers' settings has found, and what each part of it needs.

use std::path::{Path, PathBuf};

use orka_policy::secrets::SecretRule;
use orka_policy::{Caller, Variable};

use crate::logins::error::Error;
use crate::logins::http_url::{HttpUrl, Login};
use crate::logins::netrc;

/// What a program gets in place of a token that it would not start without.
const PLACEHOLDER: &str = "added-outside-the-sandbox";

pub(super) struct Found<'a> {
    pub(super) caller: &'a Caller,
    /// Of several that cover a request, the first counts.
    pub(super) rules: Vec<SecretRule>,
    pub(super) variables: Vec<Variable>,
}

impl<'a> Found<'a> {
    pub(super) fn new(caller: &'a Caller) -> Self {
        Self {
            caller,
            rules: Vec::new(),
            variables: Vec::new(),
        }
    }

    /// Its value, unless that is empty.
    pub(super) fn variable(&self, name: &str) -> Option<&'static str> {
        let value = self.caller.variable(name)?.to_str();
        value.filter(|value| !value.is_empty())
    }

    /// The absolute path in `variable`, or else `usual`, which starts at the home if it is relative.
    pub(super) fn place(&self, variable: &str, usual: impl AsRef<Path>) -> PathBuf {
        netrc::place(self.caller, variable, self.caller.home.join(usual))
    }

    pub(super) fn read(&self, file: &Path) -> Result<String, Error> {
        netrc::read_settings(file, self.caller)
    }

    pub(super) fn read_toml(&self, file: &Path) -> Result<toml::Table, Error> {
        let text = self.read(file)?;
        text.parse().map_err(|error: toml::de::Error| {
            // The parser's own message would quote the line, which may hold a token.
            let before = text
                .as_bytes()
                .iter()
                .take(error.span().map_or(0, |span| span.start));
            let line = before.filter(|&&byte| byte == b'\n').count() + 1;
            Error::Settings {
                path: file.to_owned(),
                cause: format!("line {line} is not TOML"),
            }
        })
    }

    /// `text` with each `${PREFIXNAME}` replaced by the variable NAME. `None` if one is not set and
    /// has no default, as it has in `${NAME:-default}`, `${NAME-default}` and `${NAME?}`.
    pub(super) fn expand(&self, text: &str, prefix: &str) -> Option<String> {
        let mut parts = text.split("${");
        let mut expanded = parts.next()?.to_owned();
        for part in parts {
            let (reference, rest) = part.split_once('}')?;
            let reference = reference.strip_prefix(prefix)?;
            let (name, default) = match reference.split_once('-') {
                Some((name, default)) => (name.trim_end_matches(':'), Some(default)),
                None => reference
                    .strip_suffix('?')
                    .map_or((reference, None), |name| (name, Some(""))),
            };
            expanded.extend([self.variable(name).or(default)?, rest]);
        }
        Some(expanded)
    }

    /// Gives `login` to the requests that read at or below the path of `url`.
    pub(super) fn allow_reading(&mut self, tool: &str, url: &HttpUrl, login: Login) {
        self.allow(tool, url, "", &["GET", "HEAD"], login);
    }

    /// Gives `login` to these `methods`, at or below the path of `url` with `rest` added.
    pub(super) fn allow(
        &mut self,
        tool: &str,
        url: &HttpUrl,
        rest: &str,
        methods: &[&str],
        login: Login,
    ) {
        let scope = url.scope(vec![format!("{}{rest}", url.path)], methods);
        match login.rule(format!("{tool}'s login"), scope) {
            Ok(rule) if self.rules.contains(&rule) => {}
            Ok(rule) => {
                // A registry below another's path has to come first.
                let length = |rule: &SecretRule| rule.scope.paths.concat().len();
                let at = self
                    .rules
                    .partition_point(|other| length(other) >= length(&rule));
                self.rules.insert(at, rule);
            }
            Err(cause) => self.skip(tool, url, cause),
        }
    }

    /// `cause` completes "because it".
    pub(super) fn skip(&self, tool: &str, url: &HttpUrl, cause: &str) {
        (self.caller.notify)(&format!(
            "{tool}'s login for {url} is not used, because it {cause}"
        ));
    }

    /// The login in `url` itself, or else the one in `.netrc`.
    pub(super) fn login_in_url_or_netrc(&self, url: &HttpUrl) -> Result<Option<Login>, Error> {
        match &url.login {
            Some(Login::Basic { password, .. }) if !password.is_empty() => Ok(url.login.clone()),
            _ => Ok(netrc::login_for(url, self.caller)?.or(url.login.clone())),
        }
    }

    pub(super) fn set(&mut self, name: String, value: &str) {
        self.variables.push(Variable {
            name: name.into(),
            value: Some(value.into()),
        });
    }

    pub(super) fn set_placeholder(&mut self, name: String) {
        self.set(name, PLACEHOLDER);
    }
}

/// A registry's name as it appears in the names of variables.
pub(super) fn in_capitals(name: &str) -> String {
    let name = name.to_ascii_uppercase();
    name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
}

/// `url` without the last part of its path, if that is one of `names`. Registries keep their files
/// beside their index. Azure's go by ids that the index's URL lacks, on a host that has only packages.
pub(super) fn above_index(mut url: HttpUrl, names: &[&str]) -> HttpUrl {
    let is_azure =
        url.host.to_string() == "pkgs.dev.azure.com" || url.host.is_below("pkgs.visualstudio.com");
    match url.path.rsplit_once('/') {
        _ if is_azure => url.path.clear(),
        Some((parent, last)) if names.contains(&last) => url.path = parent.to_owned(),
        _ => {}
    }
    url
}

/// The keys and values of the lines `KEY = VALUE`, without quotes. An indented line without a key
/// continues a value, as in pip's files.
pub(super) fn assignments(text: &str) -> Vec<(&str, &str)> {
    let mut all = Vec::<(&str, &str)>::new();
    let unquoted = |text| str::trim(text).trim_matches(['"', '\'']);
    for line in text
        .lines()
        .filter(|line| !line.trim_start().starts_with(['#', ';']))
    {
        let assigned = line.split_once('=').or(line.split_once(": "));
        match (assigned.filter(|(key, _)| !key.contains("://")), all.last()) {
            (Some((key, value)), _) => all.push((unquoted(key), unquoted(value))),
            (None, Some(&(key, _))) if line.starts_with([' ', '\t']) => {
                all.push((key, line.trim()))
            }
            _ => {}
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_text_is_read_up_to_the_next_setting(junk in "[a-c=:${}?'\" \n#é-]{0,30}") {
            let text = format!("{junk}\r\n//host/:_authToken = \"a==\"\r\n");
            prop_assert_eq!(assignments(&text).pop(), Some(("//host/:_authToken", "a==")));
            let caller = Caller::new("/".into(), vec![("a".as_ref(), "value".as_ref())]).unwrap();
            let expanded = Found::new(&caller).expand(&format!("${{a}}{junk}"), "");
            prop_assert!(expanded.is_none_or(|text| text.starts_with("value")));
        }
    }
}
