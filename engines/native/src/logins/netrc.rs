//! The user's settings files in general, and `.netrc`, which git, pip, uv and Go all read.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use orka_host::{FileError, user_file};
use orka_policy::Caller;
use orka_policy::network::parse_authority;

use super::error::Error;
use super::http_url::{HttpUrl, Login};

const LARGEST_FILE: u64 = 1 << 20;

/// The text of a file that says where credentials go; empty if there is none.
pub(super) fn read_settings(file: &Path, caller: &Caller) -> Result<String, Error> {
    let is_missing = |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory);
    let content = match user_file::read(file, LARGEST_FILE) {
        Ok((content, _)) => content,
        // `/dev/null` is the usual way to name no file.
        Err(error) if is_missing(error.kind()) || file == "/dev/null" => return Ok(String::new()),
        Err(error) => return Err(FileError::of("read", file)(error).into()),
    };
    if caller.records().may_have_planted(file) {
        return Err(Error::Planted(file.to_owned()));
    }
    let text = String::from_utf8_lossy(&content);
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The absolute path in `variable`, or else `usual`.
pub(super) fn place(caller: &Caller, variable: &str, usual: PathBuf) -> PathBuf {
    let chosen = caller.variable(variable).map(PathBuf::from);
    chosen.filter(|path| path.is_absolute()).unwrap_or(usual)
}

/// The login for the host of `url`. A `default` entry is not used.
pub(super) fn login_for(url: &HttpUrl, caller: &Caller) -> Result<Option<Login>, Error> {
    let text = read_settings(&place(caller, "NETRC", caller.home.join(".netrc")), caller)?;
    let is_host = |machine: &str| parse_authority(machine).is_ok_and(|(host, _)| host == url.host);
    let mut entries = parse(&text).into_iter();
    let found = entries.find(|[machine, _, password]| is_host(machine) && !password.is_empty());
    Ok(found.map(|[_, user, password]| Login::basic(user, password)))
}

/// Each entry's machine, login and password.
fn parse(text: &str) -> Vec<[String; 3]> {
    let (mut entries, mut field, mut is_in_macro) = (Vec::<[String; 3]>::new(), None, false);
    for line in text.lines() {
        is_in_macro &= !line.trim().is_empty();
        let mut rest = line;
        while !is_in_macro && let Some(word) = next_word(&mut rest) {
            if let Some(index) = field.take() {
                let slot = entries.last_mut().and_then(|entry| entry.get_mut(index));
                *slot.unwrap_or(&mut String::new()) = word;
                continue;
            }
            if word.starts_with('#') {
                break;
            }
            entries.extend(matches!(&*word, "machine" | "default").then(Default::default));
            is_in_macro = word == "macdef";
            let keys = ["machine", "login", "password", "account"];
            field = keys.iter().position(|key| *key == word);
        }
    }
    entries
}

/// Takes a word from the start of `rest`. In double quotes it may have spaces and `\` escapes.
fn next_word(rest: &mut &str) -> Option<String> {
    let text = Some(rest.trim_start()).filter(|text| !text.is_empty())?;
    let Some(quoted) = text.strip_prefix('"') else {
        let (word, after) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        *rest = after;
        return Some(word.to_owned());
    };
    let (mut word, mut letters) = (String::new(), quoted.chars());
    while let Some(letter) = letters.next().filter(|&letter| letter != '"') {
        word.extend(if letter == '\\' {
            letters.next()
        } else {
            Some(letter)
        });
    }
    *rest = letters.as_str();
    Some(word)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_password_stays_with_its_machine(password in "[ -~é]{0,12}", junk in "\\PC{0,20}") {
            let quoted = password.replace('\\', "\\\\").replace('"', "\\\"");
            let text = format!(
                "# machine x\r\nmacdef m\nmachine y\n\nmachine a login me\r\n password \"{quoted}\" account z\n\
                 default login d password e\n{junk}"
            );
            prop_assert_eq!(&parse(&text)[0], &["a", "me", &password]);
        }
    }
}
