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

/// Whether a program's text has a credential written out in it. Code is full of words such as
/// `password = ask()`, so this takes only a value that looks like a real one.
pub fn has_literal_credential(content: &[u8]) -> bool {
    scan::is_one_credential(content) || scan::find(content).iter().any(|found| found.is_certain)
}
