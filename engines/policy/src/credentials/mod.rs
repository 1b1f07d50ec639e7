//! Recognising credentials in files and variables that the sandbox needs for their other content.
//!
//! Settings such as `~/.npmrc` or `/etc/pip.conf` hold a registry's address beside its token. The
//! sandbox gets a copy with the token cut out:
//!
//! ```text
//! index-url = https://me:hunter2@mirror/simple     index-url = https://mirror/simple
//! //mirror/:_authToken=abc123                      //mirror/:_authToken=
//! <password>hunter2</password>                     <password></password>
//! ```
//!
//! This goes by names and by the shape of values, whatever the file's format.

mod names;
mod scan;
#[cfg(test)]
mod tests;

use std::path::Path;

pub use names::{is_credential_file, is_credential_key};

/// `content` with its credentials cut out. `None` if all of it is one, such as a private key.
pub fn without_credentials(content: &[u8]) -> Option<Vec<u8>> {
    if scan::is_one_credential(content) {
        return None;
    }
    let (mut kept, mut position) = (Vec::with_capacity(content.len()), 0);
    for found in scan::find(content) {
        kept.extend(&content[position..found.range.start]);
        position = found.range.end;
    }
    kept.extend(&content[position..]);
    Some(kept)
}

/// As [`without_credentials`], for a tool's settings in the file `name`. It also leaves out the lines
/// that set nothing, since people keep spare tokens in comments.
pub fn settings_without_credentials(name: &Path, content: &[u8]) -> Option<Vec<u8>> {
    let is_structured = name.extension().is_some_and(|extension| {
        ["xml", "json", "gradle", "kts"]
            .iter()
            .any(|known| extension == *known)
    });
    let sets_nothing = |line: &[u8]| {
        let is_lone_word = line.first().is_some_and(u8::is_ascii_alphanumeric)
            && !line.trim_ascii().iter().any(|byte| b"=: \t".contains(byte));
        is_lone_word || matches!(line.trim_ascii_start().first(), Some(b'#' | b';'))
    };
    // The sandbox lacks the variable of `_authToken=${NPM_TOKEN}`, and yarn and pnpm refuse a file that names such a one.
    let names_token = |line: &[u8]| {
        let mut references = line
            .split(|&byte| byte == b'$')
            .skip(1)
            .filter_map(|rest| rest.strip_prefix(b"{"));
        references
            .any(|rest| is_credential_key(rest.split(|&byte| byte == b'}').next().unwrap_or(rest)))
    };
    let cleaned = without_credentials(content)?;
    let lines = cleaned.split_inclusive(|&byte| byte == b'\n');
    Some(
        lines
            .filter(|line| is_structured || !sets_nothing(line) && !names_token(line))
            .flatten()
            .copied()
            .collect(),
    )
}

/// Whether a program's text has a credential written out in it. Code is full of words such as
/// `password = ask()`, so this takes only a value that looks like a real one.
pub fn has_literal_credential(content: &[u8]) -> bool {
    scan::is_one_credential(content) || scan::find(content).iter().any(|found| found.is_certain)
}
