//! The operands of bwrap's options: numbers, capabilities, labels and what descriptors hold.

use std::fs::File;
use std::os::fd::RawFd;
use std::path::Path;

use orka_host::{describe, user_file};
use orka_runtime::sandbox::Filter;
use orka_runtime::sys;
use orka_seccomp::Program;

use super::Word;
use super::exit::{EarlyExit, fail};

/// The most that is read into memory from one descriptor.
const LARGEST_INPUT: u64 = 256 * 1024 * 1024;

const LARGEST_TMPFS: u64 = u64::MAX >> 1;

fn digits(word: Word, radix: u32) -> Option<u64> {
    u64::from_str_radix(word.to_str()?.trim_ascii_start(), radix).ok()
}

pub fn descriptor(word: Word) -> Result<RawFd, EarlyExit> {
    digits(word, 10)
        .and_then(|number| number.try_into().ok())
        .ok_or_else(|| fail(format!("Invalid fd: {}", word.display())))
}

/// `kind` is "uid" or "gid".
pub fn id(word: Word, kind: &str) -> Result<u32, EarlyExit> {
    let id = digits(word, 10)
        .and_then(|id| id.try_into().ok())
        .filter(|&id| id != u32::MAX);
    id.ok_or_else(|| fail(format!("Invalid {kind}: {}", word.display())))
}

pub fn mode(word: Word, option: &str) -> Result<u32, EarlyExit> {
    let mode = digits(word, 8).filter(|&mode| mode <= 0o7777);
    mode.map(|mode| mode as u32)
        .ok_or_else(|| fail(format!("{option} takes an octal argument <= 07777")))
}

/// In C's notation: decimal, 0x for hexadecimal, or a leading 0 for octal.
pub fn size(word: Word) -> Result<u64, EarlyExit> {
    let text = word
        .to_str()
        .filter(|text| text.bytes().all(|byte| byte.is_ascii_alphanumeric()))
        .unwrap_or("");
    let (text, radix) = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(hexadecimal) => (hexadecimal, 16),
        None => (text, if text.starts_with('0') { 8 } else { 10 }),
    };
    match u64::from_str_radix(text, radix) {
        Ok(0) | Err(_) => Err(fail("--size takes a non-zero number of bytes")),
        Ok(size) if size > LARGEST_TMPFS => Err(fail(format!(
            "--size (for tmpfs) is limited to {LARGEST_TMPFS}"
        ))),
        Ok(size) => Ok(size),
    }
}

/// The mask for a capability's name or number, or for ALL.
pub fn capabilities(word: Word) -> Result<u64, EarlyExit> {
    let name = word.to_str().unwrap_or("").to_ascii_uppercase();
    let by_number = digits(word, 10).filter(|&bit| bit < 64).map(|bit| 1 << bit);
    let mask = name
        .parse::<caps::Capability>()
        .ok()
        .map(|capability| capability.bitmask())
        .or(by_number);
    mask.or((name == "ALL").then_some(u64::MAX))
        .ok_or_else(|| fail(format!("unknown cap: {}", word.display())))
}

pub fn label(word: Word) -> Result<Word, EarlyExit> {
    let validator = Path::new("/sys/fs/selinux/context");
    if !validator.exists() {
        return Err(fail("labeling not supported on this system"));
    }
    let checked = std::fs::write(validator, word.as_encoded_bytes());
    checked.map(|()| word).map_err(|error| {
        fail(format!(
            "invalid label {}: {}",
            word.display(),
            describe(&error)
        ))
    })
}

/// Reads and closes a descriptor. `failed` starts the message if that goes wrong.
pub fn read_descriptor(number: RawFd, failed: &str) -> Result<Vec<u8>, EarlyExit> {
    let read = || {
        user_file::read_to_limit(
            File::from(sys::take_inherited(number)?),
            4096,
            LARGEST_INPUT,
        )
    };
    read().map_err(|error| fail(format!("{failed}: {}", describe(&error))))
}

pub fn filter(number: RawFd) -> Result<Filter, EarlyExit> {
    let program = Program::from_bytes(&read_descriptor(number, "Can't read seccomp data")?);
    program
        .map(Filter::from)
        .map_err(|_| fail("Invalid seccomp data, must be multiple of 8"))
}
