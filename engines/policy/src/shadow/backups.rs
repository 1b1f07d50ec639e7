//! The names that editors and tools give to their copies of a file.
//!
//! A copy of a secret is a secret. vim keeps all of `.env` in `.env.swp` for as long as it is open.

/// What people and tools add to the end of a name, other than an extension.
const SUFFIXES: &str = "___jb_tmp___ ___jb_old___ _bak _old _backup -bak -old -backup -e";
/// Words that a number, a date or a random string follows, as in `.bak.2` and `.tmp.4711.1712`.
const BEFORE_SERIAL: &str = ".bak .backup .old .orig .save .tmp .~";
/// What file managers and `git mergetool` put before the extension. A number may follow.
const BEFORE_EXTENSION: &str = " copy| (copy)| - Copy| (|_BACKUP_|_BASE_|_LOCAL_|_REMOTE_";

/// A copy of a copy counts too, as far as this.
const MOST_STEPS: usize = 3;

/// Calls `each` with the names that `name` may be a copy of, until it returns something.
pub(super) fn find_original<T>(
    name: &[u8],
    each: &mut impl FnMut(&[u8]) -> Option<T>,
) -> Option<T> {
    find_within(MOST_STEPS, name, each)
}

pub fn is_copy_of(name: &[u8], is_original: impl Fn(&[u8]) -> bool) -> bool {
    find_original(name, &mut |original| is_original(original).then_some(())).is_some()
}

/// Whether this is the name of a temporary file of sed, perl or GIO, which says nothing of the file
/// that it will replace. Each makes it while that file is open.
pub fn is_anonymous_draft(name: &[u8]) -> bool {
    let random = |prefix: &[u8], length: usize| {
        name.strip_prefix(prefix)
            .is_some_and(|rest| rest.len() == length && rest.iter().all(u8::is_ascii_alphanumeric))
    };
    random(b"sed", 6) || random(b"XX", 6) || random(b".goutputstream-", 6)
}

fn find_within<T>(
    steps: usize,
    name: &[u8],
    each: &mut impl FnMut(&[u8]) -> Option<T>,
) -> Option<T> {
    if steps == 0 {
        return None;
    }
    let mut try_name = |original: &[u8]| {
        (!original.is_empty())
            .then(|| each(original).or_else(|| find_within(steps - 1, original, each)))?
    };
    if let [b'#', inner @ .., b'#'] = name {
        return try_name(inner);
    }
    if let Some(stem) = without_ending(name) {
        // vim and rsync put a dot in front, unless there is one.
        return try_name(stem).or_else(|| try_name(stem.strip_prefix(b".")?));
    }
    try_name(&without_mark_before_extension(name)?)
}

/// A search asks this about every name in a tree, so most have to fail at a glance.
fn without_ending(name: &[u8]) -> Option<&[u8]> {
    let (stem, extension) = match name.iter().rposition(|&byte| byte == b'.') {
        Some(dot) => (&name[..dot], &name[dot + 1..]),
        None => (name, &[][..]),
    };
    if matches!(
        extension,
        [b's', b'w', b'a'..=b'p' | b'x']
            | b"un~"
            | b"kate-swp"
            | b"crswap"
            | b"vsctmp"
            | b"tmp"
            | b"temp"
            | b"new"
    ) || matches!(
        extension,
        b"bak"
            | b"backup"
            | b"bk"
            | b"bck"
            | b"old"
            | b"orig"
            | b"rej"
            | b"copy"
            | b"save"
            | b"saved"
    ) {
        return Some(stem);
    } else if !extension.is_empty() && extension.iter().all(u8::is_ascii_lowercase) {
        return None;
    }
    let is_serial = |byte: &u8| byte.is_ascii_digit() || b".-_~".contains(byte);
    let serial = name.iter().rev().take_while(|byte| is_serial(byte)).count();
    if name[name.len() - serial..].iter().any(u8::is_ascii_digit) {
        let (before, digits) = name.split_at(name.len() - serial);
        let mut words = BEFORE_SERIAL.split(' ');
        if let Some(stem) = words.find_map(|word| before.strip_suffix(word.as_bytes())) {
            return Some(stem);
        }
        if let Some(dot) = digits.iter().rposition(|&byte| byte == b'.') {
            return Some(&name[..before.len() + dot]);
        }
    }
    let mut suffixes = SUFFIXES
        .split(' ')
        .take_while(|_| name.iter().any(|byte| matches!(byte, b'_' | b'-')));
    if let Some(stem) = name
        .strip_suffix(b"~")
        .or_else(|| suffixes.find_map(|suffix| name.strip_suffix(suffix.as_bytes())))
    {
        return Some(stem);
    }
    // The six characters of mkstemp(3) are hardly ever all small letters, as a word's are.
    let random = extension
        .strip_prefix(b"tmp")
        .filter(|rest| rest.len() >= 6)
        .unwrap_or(extension);
    let is_random = random.len() >= 6
        && random.iter().all(u8::is_ascii_alphanumeric)
        && !random[1..].iter().all(u8::is_ascii_lowercase);
    is_random.then_some(stem)
}

/// `key.pem` for `key (1).pem` and `key_BACKUP_4711.pem`.
fn without_mark_before_extension(name: &[u8]) -> Option<Vec<u8>> {
    let dot = name.iter().rposition(|&byte| byte == b'.');
    let (stem, extension) = name.split_at(dot.filter(|&dot| dot > 0).unwrap_or(name.len()));
    let may_end_a_mark = |byte: &u8| byte.is_ascii_digit() || matches!(byte, b')' | b'y');
    if !stem.last().is_some_and(may_end_a_mark)
        || !stem
            .iter()
            .any(|byte| matches!(byte, b' ' | b'B' | b'L' | b'R'))
    {
        return None;
    }
    let is_number = |byte: &&u8| byte.is_ascii_digit() || b" )".contains(byte);
    let unnumbered = &stem[..stem.len() - stem.iter().rev().take_while(is_number).count()];
    let marks = BEFORE_EXTENSION.split('|').map(str::as_bytes);
    let original = marks
        .filter_map(|mark| stem.strip_suffix(mark).or(unnumbered.strip_suffix(mark)))
        .next()?;
    Some([original, extension].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_copies_that_tools_make_are_known() {
        let copies = "key.pem~|key.pem.~3~|.key.pem.swp|.key.pem.swo|.key.pem.un~|#key.pem#|key.pem.save|key.pem.save.1|\
            key.pem.bak|key.pem.bak~|key.pem.bak-2026-01-02|key.pem.orig|key.pem.tmp|key.pem.tmp.4711.1712345|key.pem.1234567890|\
            key.pem___jb_tmp___|key.pem.vsctmp|key.pem.aB3xYz|.key.pem.Qw8rTy|.key.pem.kate-swp|key copy.pem|key copy 2.pem|\
            key (1).pem|key (copy).pem|key - Copy.pem|key_BACKUP_4711.pem|key.pem-e|key.pem.20260102|.key.pem.bak.swp";
        for copy in copies.split('|') {
            assert!(
                is_copy_of(copy.as_bytes(), |name| name == b"key.pem"),
                "{copy}"
            );
        }
        for copy in [
            ".env.swp",
            "..env.swp",
            ".env~",
            "#.env#",
            ".env copy",
            ".env_LOCAL_12",
        ] {
            assert!(
                is_copy_of(copy.as_bytes(), |name| name == b".env"),
                "{copy}"
            );
        }
    }

    #[test]
    fn related_files_are_not_copies() {
        let others = "key.pem|key.pem.pub|key.pem.example|key.pem.sample|key.pem.schema|key.pem.md|key.pem.sha256sum.txt|mykey.pem~|key2.pem|~|#|.swp| (";
        for other in others.split('|') {
            assert!(
                !is_copy_of(other.as_bytes(), |name| name == b"key.pem"),
                "{other}"
            );
        }
    }
}
