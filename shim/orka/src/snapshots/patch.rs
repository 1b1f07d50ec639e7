//! One change as a unified diff, in which nothing that a command wrote can drive the terminal.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use orka_host::{Printable, describe};
use orka_policy::snapshot::{Entry, Kind};
use orka_policy::undo::{Change, History, Reader};
use similar::{Algorithm, ChangeTag};

const LARGEST_SHOWN: u64 = 8 << 20;
const CONTEXT_LINES: usize = 3;
/// After this long, the rest of a file's diff is still right but may not be the shortest.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub enum Style {
    Plain = 0,
    Heading = 1,
    Removed = 31,
    Added = 32,
    Warning = 33,
    Place = 36,
}

/// Standard output, in colour or not.
#[derive(Debug)]
pub struct Output<W> {
    pub writer: W,
    pub has_colour: bool,
}

impl<W: Write> Output<W> {
    pub fn line(&mut self, style: Style, text: impl std::fmt::Display) -> io::Result<()> {
        match style as u8 {
            code @ 1.. if self.has_colour => writeln!(self.writer, "\x1b[{code}m{text}\x1b[m"),
            _ => writeln!(self.writer, "{text}"),
        }
    }

    pub fn patch(
        &mut self,
        change: &Change,
        history: &History<'_>,
        reader: &mut Reader<'_>,
    ) -> io::Result<()> {
        let [before, now] = [&change.before, &change.now]
            .map(|side| side.as_ref().filter(|entry| !entry.is_directory()));
        let name = |prefix: &str| shown(&Path::new(prefix).join(&change.path));
        self.line(
            Style::Heading,
            format_args!("diff --git {} {}", name("a"), name("b")),
        )?;
        match [before, now].map(|side| side.map(mode_of)) {
            [None, Some(mode)] => {
                self.line(Style::Heading, format_args!("new file mode {mode:o}"))?
            }
            [Some(mode), None] => {
                self.line(Style::Heading, format_args!("deleted file mode {mode:o}"))?
            }
            [Some(old), Some(new)] if old != new => self.line(
                Style::Heading,
                format_args!("old mode {old:o}\nnew mode {new:o}"),
            )?,
            _ => {}
        }
        let old = content_of(before, |entry| {
            let mut content = Vec::new();
            reader
                .copy(entry, &mut content)?
                .map_err(io::Error::other)
                .map(|()| content)
        });
        let new = content_of(now, |_| history.read_now(&change.path, LARGEST_SHOWN));
        let (old, new) = match old.and_then(|old| Ok((old, new?))) {
            Ok((old, new)) if old == new => return Ok(()),
            Ok(both) => both,
            Err(error) => {
                return self.line(
                    Style::Warning,
                    format_args!("not shown: {}", describe(&error)),
                );
            }
        };
        let label =
            |side: Option<&Entry>, prefix| side.map_or("/dev/null".into(), |_| name(prefix));
        self.line(
            Style::Heading,
            format_args!("--- {}\n+++ {}", label(before, "a"), label(now, "b")),
        )?;
        self.hunks(&old, &new)
    }

    fn hunks(&mut self, old: &[u8], new: &[u8]) -> io::Result<()> {
        let [old, new] =
            [old, new].map(|text| Vec::from_iter(text.split_inclusive(|&byte| byte == b'\n')));
        let operations = similar::capture_diff_slices_deadline(
            Algorithm::Myers,
            &old,
            &new,
            Some(Instant::now() + PATIENCE),
        );
        for hunk in similar::group_diff_ops(operations, CONTEXT_LINES) {
            self.line(Style::Place, similar::udiff::UnifiedHunkHeader::new(&hunk))?;
            for line in hunk
                .iter()
                .flat_map(|operation| operation.iter_changes(&old, &new))
            {
                let style = match line.tag() {
                    ChangeTag::Equal => Style::Plain,
                    ChangeTag::Delete => Style::Removed,
                    ChangeTag::Insert => Style::Added,
                };
                let (text, ending) = match line.value() {
                    [text @ .., b'\r', b'\n'] => (text, "\r"),
                    [text @ .., b'\n'] => (text, ""),
                    text => (text, "\n\\ No newline at end of file"),
                };
                self.line(
                    style,
                    format_args!("{}{}{ending}", line.tag(), escaped(text)),
                )?;
            }
        }
        Ok(())
    }
}

/// The mode with the file's type, as git prints it.
fn mode_of(entry: &Entry) -> u32 {
    match entry.kind {
        Kind::Link(_) => 0o120000,
        Kind::File => 0o100000 | entry.mode,
        Kind::Directory | Kind::Special => entry.mode,
    }
}

/// The text of one side. The error says why it is not to be shown.
fn content_of(
    side: Option<&Entry>,
    read: impl FnOnce(&Entry) -> io::Result<Vec<u8>>,
) -> io::Result<Vec<u8>> {
    let Some(entry) = side else {
        return Ok(Vec::new());
    };
    let content = match &entry.kind {
        Kind::Link(target) => target.as_bytes().to_vec(),
        Kind::File if entry.size <= LARGEST_SHOWN => read(entry)?,
        Kind::File => return Err(io::Error::other(format!("it has {} bytes", entry.size))),
        Kind::Directory | Kind::Special => {
            return Err(io::Error::other("it is a pipe, a socket or a device"));
        }
    };
    // A shell runs a script with a stray zero byte, so one must not be enough to hide the text.
    match content.contains(&0)
        && (str::from_utf8(&content).is_err()
            || content.iter().filter(|&&byte| byte == 0).count() > 16)
    {
        true => Err(io::Error::other(format!(
            "it is a binary file of {} bytes",
            content.len()
        ))),
        false => Ok(content),
    }
}

/// As [`Printable`], but tabs stay, and the characters that change the direction of text are escaped too.
fn escaped(text: &[u8]) -> String {
    let parts = text
        .split(|&byte| byte == b'\t')
        .map(|part| Printable(std::ffi::OsStr::from_bytes(part)).to_string());
    let mut shown = String::new();
    for character in Vec::from_iter(parts).join("\t").chars() {
        match character {
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                shown.extend(character.escape_unicode())
            }
            _ => shown.push(character),
        }
    }
    shown
}

pub fn shown(path: &Path) -> String {
    escaped(path.as_os_str().as_bytes()).replace('\t', "\\t")
}
