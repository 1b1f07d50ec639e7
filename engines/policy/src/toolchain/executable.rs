//! What an executable file says that it needs: its interpreter, its loader and its libraries.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// A longer script is no wrapper, and only this much of it is read.
pub(super) const LONGEST_SCRIPT: usize = 256 * 1024;
/// As much of a file as the kernel looks at for a `#!` line.
const HEAD_BYTES: usize = 256;

#[derive(Debug, PartialEq)]
pub(super) enum Executable {
    Elf {
        loader: Option<PathBuf>,
        /// Where it looks for libraries, with `$ORIGIN` still in place.
        run_path: Vec<u8>,
    },
    /// Its text.
    Script(Vec<u8>),
}

impl Executable {
    pub(super) fn read(path: &Path) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        let head = read_at(&file, 0, 4096)?;
        if head.starts_with(b"\x7fELF") {
            return Ok(read_elf(&file, &head).unwrap_or(Self::Elf {
                loader: None,
                run_path: Vec::new(),
            }));
        }
        Ok(Self::Script(if head.len() < 4096 {
            head
        } else {
            read_at(&file, 0, LONGEST_SCRIPT)?
        }))
    }
}

fn read_at(file: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    let count = file.read_at(&mut bytes, offset)?;
    bytes.truncate(count);
    Ok(bytes)
}

/// Reads a 64-bit little-endian file, as elf(5) lays it out.
fn read_elf(file: &File, head: &[u8]) -> Option<Executable> {
    const PT_LOAD: u64 = 1;
    const PT_DYNAMIC: u64 = 2;
    const PT_INTERP: u64 = 3;
    const DT_STRTAB: u64 = 5;
    const DT_RPATH: u64 = 15;
    const DT_RUNPATH: u64 = 29;
    struct Segment {
        kind: u64,
        offset: u64,
        address: u64,
        size: u64,
    }
    let number = |bytes: &[u8], at: usize, size: usize| {
        Some(
            bytes
                .get(at..at + size)?
                .iter()
                .rfold(0, |sum, &byte| sum << 8 | u64::from(byte)),
        )
    };
    let string = |offset| {
        read_at(file, offset, 4096)
            .unwrap_or_default()
            .split(|&byte| byte == 0)
            .next()
            .unwrap_or_default()
            .to_vec()
    };
    if head.get(4..6)? != [2, 1] {
        return None;
    }
    let table = read_at(
        file,
        number(head, 32, 8)?,
        56 * number(head, 56, 2)?.min(128) as usize,
    )
    .ok()?;
    let segment = |entry| {
        Some(Segment {
            kind: number(entry, 0, 4)?,
            offset: number(entry, 8, 8)?,
            address: number(entry, 16, 8)?,
            size: number(entry, 32, 8)?,
        })
    };
    let segments = Vec::from_iter(table.chunks(56).filter_map(segment));
    let of_kind = |kind| segments.iter().filter(move |segment| segment.kind == kind);
    let run_path = || {
        let dynamic = of_kind(PT_DYNAMIC).next()?;
        let entries = read_at(file, dynamic.offset, dynamic.size.min(16 * 1024) as usize).ok()?;
        let value = |tag| {
            number(
                entries
                    .chunks(16)
                    .find(|entry| number(entry, 0, 8) == Some(tag))?,
                8,
                8,
            )
        };
        let address = value(DT_STRTAB)?.checked_add(value(DT_RUNPATH).or(value(DT_RPATH))?)?;
        let holder = of_kind(PT_LOAD).find(|load| {
            address
                .checked_sub(load.address)
                .is_some_and(|inner| inner < load.size)
        })?;
        Some(string(holder.offset.checked_add(address - holder.address)?))
    };
    Some(Executable::Elf {
        loader: of_kind(PT_INTERP)
            .next()
            .map(|loader| OsStr::from_bytes(&string(loader.offset)).into()),
        run_path: run_path().unwrap_or_default(),
    })
}

/// The absolute directories in `run_path`, for a program in `origin`.
pub(super) fn library_directories(run_path: &[u8], origin: &Path) -> Vec<PathBuf> {
    let expand = |entry: &[u8]| match entry
        .strip_prefix(b"$ORIGIN")
        .or(entry.strip_prefix(b"${ORIGIN}"))
    {
        Some(rest) => PathBuf::from(OsStr::from_bytes(
            &[origin.as_os_str().as_bytes(), rest].concat(),
        )),
        None => PathBuf::from(OsStr::from_bytes(entry)),
    };
    run_path
        .split(|&byte| byte == b':')
        .map(expand)
        .filter(|path| path.is_absolute())
        .collect()
}

/// The programs that a wrapper starts by their path, as in `exec "$HOME/apps/tool/run" "$@"`.
pub(super) fn programs_started_by(script: &[u8], home: &Path) -> Vec<PathBuf> {
    let program = |line: &[u8]| {
        let mut words = line
            .split(|byte| b" \t\"'".contains(byte))
            .filter(|word| !word.is_empty());
        let word = words.find(|word| {
            !matches!(*word, b"exec" | b"env" | b"nohup" | b"command") && !word.contains(&b'=')
        })?;
        let in_home = [&b"~/"[..], b"$HOME/", b"${HOME}/"]
            .into_iter()
            .find_map(|prefix| word.strip_prefix(prefix));
        let path = in_home.map_or_else(
            || OsStr::from_bytes(word).into(),
            |rest| home.join(OsStr::from_bytes(rest)),
        );
        Some(path).filter(|path| path.is_absolute())
    };
    let is_shell = interpreters(script).any(|name| name.as_bytes().ends_with(b"sh"));
    script
        .split(|&byte| byte == b'\n')
        .filter(|_| is_shell)
        .filter_map(program)
        .collect()
}

/// The program on a `#!` line and, if that is `env`, the one that it will start.
pub(super) fn interpreters(script: &[u8]) -> impl Iterator<Item = &OsStr> {
    let line = script[..script.len().min(HEAD_BYTES)]
        .strip_prefix(b"#!")
        .unwrap_or(&[])
        .split(|&byte| byte == b'\n')
        .next()
        .unwrap_or(&[]);
    let mut words = line
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    let first = words.next();
    let mut second = None;
    if first.is_some_and(|first| first.ends_with(b"/env")) {
        while let Some(word) = words.next().filter(|_| second.is_none()) {
            match word.strip_prefix(b"-S").unwrap_or(word) {
                b"-u" | b"--unset" | b"-C" | b"--chdir" => drop(words.next()),
                word if word.is_empty() || word.starts_with(b"-") || word.contains(&b'=') => {}
                word => second = Some(word),
            }
        }
    }
    first.into_iter().chain(second).map(OsStr::from_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_program_names_its_loader() {
        let Ok(Executable::Elf { loader, .. }) = Executable::read(Path::new("/bin/sh")) else {
            panic!("it is no ELF file")
        };
        assert!(loader.unwrap().exists());
    }

    #[test]
    fn a_wrapper_names_what_it_starts_and_not_what_it_reads() {
        let script = b"#!/bin/sh\n. ~/.secrets\nA=1 exec \"$HOME/app/run\" /etc/x\n'''exec' '/venv/python' \"$0\"\n";
        assert_eq!(
            programs_started_by(script, Path::new("/me")),
            ["/me/app/run", "/venv/python"].map(PathBuf::from)
        );
    }

    proptest::proptest! {
        #[test]
        fn a_damaged_program_is_read_without_a_panic(changes in proptest::collection::vec((4..1024usize, proptest::num::u8::ANY), 0..40)) {
            let mut bytes = std::fs::read("/bin/sh").unwrap();
            changes.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, bytes).unwrap();
            let is_elf = matches!(Executable::read(file.path()), Ok(Executable::Elf { .. }));
            proptest::prop_assert!(is_elf);
        }
    }

    #[test]
    fn finds_the_program_behind_env() {
        for (line, expected) in [
            ("#!/bin/sh -e\necho", &["/bin/sh"][..]),
            ("#! /usr/bin/env node\r\n", &["/usr/bin/env", "node"]),
            (
                "#!/usr/bin/env -S -u HOME A=1 python3 -u\n",
                &["/usr/bin/env", "python3"],
            ),
            ("#!/usr/bin/env -Sdeno run\n", &["/usr/bin/env", "deno"]),
            ("\x7fELF", &[]),
        ] {
            assert_eq!(
                interpreters(line.as_bytes()).collect::<Vec<_>>(),
                expected,
                "{line:?}"
            );
        }
    }
}
