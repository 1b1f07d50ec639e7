//! The names that credentials go by, as keys of settings and as files.

/// A key whose last word ends with one of these names a credential, as `PGPASSWORD` does.
const ENDINGS: &str = "password passwd passphrase secret token apikey credential credentials authorization bindpw rootpw requirepass masterauth";
/// As does one whose last word is one of these.
const WORDS: &str = "auth pass pw pwd psk cookie pat dsn passwords secrets tokens";
/// Or whose last two words are one of these pairs.
const PAIRS: &str = "api-key access-key secret-key private-key account-key license-key licence-key signing-key \
    client-key encryption-key auth-key shared-key master-key app-key key-data auth-ident";

const FILE_WORDS: &str = "auth credential credentials htpasswd keytab netrc password passwords pgpass private psk \
    secret secrets shadow gshadow token tokens kubeconfig";
const FILE_EXTENSIONS: &str = "env jks kdbx key keystore p8 p12 pfx pk8 ppk";

fn is_among(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}

/// The words of `name` in lower case: `npmAuthToken` and `NPM_AUTH_TOKEN` have the same three.
fn words(name: &[u8]) -> Vec<String> {
    let (mut words, mut previous) = (Vec::<String>::new(), b' ');
    for &byte in name {
        let starts_word = !previous.is_ascii_alphanumeric()
            || (previous.is_ascii_lowercase() && byte.is_ascii_uppercase());
        match (byte.is_ascii_alphanumeric(), words.last_mut()) {
            (false, _) => {}
            (true, Some(word)) if !starts_word => word.push(byte.to_ascii_lowercase().into()),
            (true, _) => words.push(char::from(byte.to_ascii_lowercase()).into()),
        }
        previous = byte;
    }
    words
}

fn is_credential_word(word: &str) -> bool {
    is_among(WORDS, word) || ENDINGS.split(' ').any(|ending| word.ends_with(ending))
}

/// Whether the value of a setting or a variable with this name is a credential.
pub fn is_credential_key(name: &[u8]) -> bool {
    match &words(name)[..] {
        [.., last] if is_credential_word(last) => true,
        [.., before, last] => is_among(PAIRS, &format!("{before}-{last}")),
        _ => false,
    }
}

/// Whether its value is a credential if it also looks like one, as with `SECRET_KEY_BASE`.
pub(super) fn mentions_credential(name: &[u8]) -> bool {
    words(name)
        .iter()
        .any(|word| word == "key" || is_credential_word(word))
}

/// Whether a file or directory with this name is likely to hold nothing but credentials.
pub fn is_credential_file(name: &[u8]) -> bool {
    let words = words(name);
    name.starts_with(b"id_")
        || name.starts_with(b".env")
        || words.iter().any(|word| is_among(FILE_WORDS, word))
        || name.contains(&b'.')
            && words
                .last()
                .is_some_and(|last| is_among(FILE_EXTENSIONS, last))
}
