//! The names that editors and tools give to their copies of a file.
//!
//! A copy of a secret is a secret. vim keeps all of `.env` in `.env.swp` for as long as it is open.

/// What is added to the end of the name.
const SUFFIXES: &str = "~ .bak .orig .old .backup .bk .bck .save .saved .tmp .temp .new .rej .copy .swp .crswap .vsctmp .kate-swp ___jb_tmp___ ___jb_old___ _bak _old _backup -bak -old -backup -e";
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
    if steps == 0 || has_ordinary_ending(name) {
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

/// A quick way out for the likes of `main.rs`, since a search asks about every name in a tree.
fn has_ordinary_ending(name: &[u8]) -> bool {
    let is_lower = u8::is_ascii_lowercase;
    let is_plain_stem = |stem: &[u8]| stem.last().is_some_and(is_lower) && !stem.ends_with(b"opy");
    match name {
        [stem @ .., b'.', a] => is_lower(a) && is_plain_stem(stem),
        [stem @ .., b'.', a, b] => {
            is_lower(a) && is_lower(b) && (*a, *b) != (b'b', b'k') && is_plain_stem(stem)
        }
        _ => false,
    }
}

fn without_ending(name: &[u8]) -> Option<&[u8]> {
    if let [stem @ .., b'.', b's', b'w', b'a'..=b'p' | b'x'] | [stem @ .., b'.', b'u', b'n', b'~'] =
        name
    {
        return Some(stem);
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
    let mut suffixes = SUFFIXES.as_bytes().split(|&byte| byte == b' ');
    if let Some(stem) = suffixes.find_map(|suffix| name.strip_suffix(suffix)) {
        return Some(stem);
    }
    // The six characters of mkstemp(3) are hardly ever all small letters, as a word's are.
    let (stem, random) = name.split_at(name.iter().rposition(|&byte| byte == b'.')?);
    let random = random[1..]
        .strip_prefix(b"tmp")
        .filter(|rest| rest.len() >= 6)
        .unwrap_or(&random[1..]);
    let is_random = random.len() >= 6
        && random.iter().all(u8::is_ascii_alphanumeric)
        && !random[1..].iter().all(u8::is_ascii_lowercase);
    is_random.then_some(stem)
}

/// `key.pem` for `key (1).pem` and `key_BACKUP_4711.pem`.
fn without_mark_before_extension(name: &[u8]) -> Option<Vec<u8>> {
    memchr::memchr2(b' ', b'_', name)?;
    let dot = name.iter().rposition(|&byte| byte == b'.');
    let (stem, extension) = name.split_at(dot.filter(|&dot| dot > 0).unwrap_or(name.len()));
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
