//! Reads bwrap's options, whose order matters, in one pass.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use orka_runtime::sandbox::{Kinds, Source, Upper};

use super::inputs;
use super::options::{Options, Word};
use super::table::{self, Entry, Meaning, Slot};
use super::wording::{Stop, Voice, fail};

const OVERLAY_UNFINISHED: &str = "--overlay-src must be followed by another --overlay-src or one of --overlay, --tmp-overlay, or --ro-overlay";

pub fn parse(words: &[Word], voice: &mut Voice) -> Result<Options, Stop> {
    let mut parser = Parser {
        options: Options::new(),
        voice,
        in_file: false,
    };
    parser.options.command = parser.read_options(words)?.to_vec();
    if !parser.options.mounts.next_layers.is_empty() {
        return Err(fail(OVERLAY_UNFINISHED));
    }
    Ok(parser.options)
}

struct Parser<'a> {
    options: Options,
    voice: &'a mut Voice,
    /// Whether the words come from `--args`.
    in_file: bool,
}

impl Parser<'_> {
    /// Returns the words after the options.
    fn read_options<'w>(&mut self, mut words: &'w [Word]) -> Result<&'w [Word], Stop> {
        while let [word, rest @ ..] = words {
            let entry = match word.as_bytes() {
                b"--" => return Ok(rest),
                bytes @ [b'-', ..] => table::find(bytes).ok_or(Stop::UnknownOption(word))?,
                _ => break,
            };
            if entry.meaning == Meaning::Args && self.in_file {
                return Err(fail("--args not supported in arguments file"));
            }
            let (operands, rest) = rest
                .split_at_checked(entry.operand_count())
                .ok_or_else(|| too_few_operands(entry))?;
            self.apply(entry, operands)?;
            self.check_modifiers(entry.meaning)?;
            words = rest;
        }
        Ok(words)
    }

    /// A modifier must be taken by the next option that is not one.
    fn check_modifiers(&self, last: Meaning) -> Result<(), Stop> {
        let mounts = &self.options.mounts;
        let is_modifier = matches!(last, Meaning::Perms | Meaning::Size);
        if !is_modifier && mounts.next_mode.is_some() {
            Err(fail(
                "--perms must be followed by an option that creates a file",
            ))
        } else if !is_modifier && mounts.next_size.is_some() {
            Err(fail("--size must be followed by --tmpfs"))
        } else if last != Meaning::OverlaySrc && !mounts.next_layers.is_empty() {
            Err(fail(OVERLAY_UNFINISHED))
        } else {
            Ok(())
        }
    }

    fn apply(&mut self, entry: &Entry, operands: &[Word]) -> Result<(), Stop> {
        let operand = |index: usize| operands.get(index).copied().unwrap_or_default();
        let (first, second, third) = (operand(0), operand(1), operand(2));
        if self.replaces_earlier(entry.meaning) {
            self.voice.warn(&format!(
                "Only the last {} option will take effect",
                entry.name()
            ));
        }
        self.check_conflicts(entry)?;
        let options = &mut self.options;
        let mounts = &mut options.mounts;
        match entry.meaning {
            Meaning::Help => return Err(Stop::Help),
            Meaning::Version => return Err(Stop::Version),
            Meaning::Args => self.read_file(first)?,
            Meaning::LevelPrefix => self.voice.level_prefix = true,
            Meaning::Nothing => {}

            Meaning::Bind(access) => mounts.bind(Source::Path(first.into()), second, access, false),
            Meaning::BindTry(access) => {
                mounts.bind(Source::Path(first.into()), second, access, true)
            }
            Meaning::BindFd(access) => mounts.bind(
                Source::Descriptor(inputs::descriptor(first)?),
                second,
                access,
                false,
            ),
            Meaning::RemountRo => mounts.remount_read_only(first),
            Meaning::OverlaySrc => mounts.next_layers.push(first.into()),
            Meaning::Overlay => mounts.overlay(
                third,
                Upper::Host {
                    writes: first.into(),
                    work: second.into(),
                },
            ),
            Meaning::TmpOverlay => mounts.overlay(first, Upper::Discarded { mode: 0o755 }),
            Meaning::RoOverlay => mounts.overlay(first, Upper::ReadOnly),
            Meaning::Proc => mounts.proc(first),
            Meaning::Dev => mounts.dev(first),
            Meaning::Tmpfs => mounts.tmpfs(first),
            Meaning::Mqueue => mounts.mqueue(first),
            Meaning::Dir => mounts.directory(first),
            Meaning::File => mounts.data(inputs::descriptor(first)?, second, None),
            Meaning::BindData(access) => {
                mounts.data(inputs::descriptor(first)?, second, Some(access))
            }
            Meaning::Symlink => mounts.symlink(first, second),
            Meaning::Chmod => mounts.chmod(inputs::mode(first, "--chmod")?, second),
            Meaning::Perms => mounts.next_mode = Some(inputs::mode(first, "--perms")?),
            Meaning::Size => mounts.next_size = Some(inputs::size(first)?),

            Meaning::UnshareAll => {
                options.try_unshare_user = true;
                options.unshare |= Kinds::CLONE_NEWIPC
                    | Kinds::CLONE_NEWPID
                    | Kinds::CLONE_NEWNET
                    | Kinds::CLONE_NEWUTS
                    | Kinds::CLONE_NEWCGROUP;
            }
            Meaning::ShareNet => options.unshare.remove(Kinds::CLONE_NEWNET),
            Meaning::Unshare(kind) => options.unshare |= kind,
            Meaning::UnshareUserTry => options.try_unshare_user = true,
            Meaning::DisableUserns => options.disable_userns = true,
            Meaning::AssertUsernsDisabled => options.assert_userns_disabled = true,
            Meaning::Descriptor(slot) => options.set_descriptor(slot, inputs::descriptor(first)?),
            Meaning::Uid => options.uid = Some(inputs::id(first, "uid")?),
            Meaning::Gid => options.gid = Some(inputs::id(first, "gid")?),
            Meaning::Hostname => options.hostname = Some(first),

            Meaning::Argv0 => options.argv0 = Some(first),
            Meaning::Chdir => options.chdir = Some(first),
            Meaning::ClearEnv => options.environment.clear(),
            Meaning::SetEnv => options
                .environment
                .set(first, Some(second))
                .then_some(())
                .ok_or_else(|| fail("setenv failed"))?,
            Meaning::UnsetEnv => options
                .environment
                .set(first, None)
                .then_some(())
                .ok_or_else(|| fail("unsetenv failed"))?,
            Meaning::LockFile => options.lock_files.push(first),
            Meaning::ExecLabel => options.exec_label = Some(inputs::label(first)?),
            Meaning::FileLabel => options.file_label = Some(inputs::label(first)?),
            Meaning::AddSeccomp => options
                .filters
                .push(inputs::filter(inputs::descriptor(first)?)?),
            Meaning::NewSession => options.new_session = true,
            Meaning::DieWithParent => options.die_with_parent = true,
            Meaning::AsPid1 => options.as_pid_1 = true,
            Meaning::CapAdd => options
                .capability_changes
                .push((inputs::capabilities(first)?, true)),
            Meaning::CapDrop => options
                .capability_changes
                .push((inputs::capabilities(first)?, false)),
        }
        Ok(())
    }

    fn replaces_earlier(&self, meaning: Meaning) -> bool {
        let options = &self.options;
        match meaning {
            Meaning::Descriptor(slot) => options.descriptor(slot).is_some(),
            Meaning::Uid => options.uid.is_some(),
            Meaning::Gid => options.gid.is_some(),
            Meaning::Hostname => options.hostname.is_some(),
            Meaning::Chdir => options.chdir.is_some(),
            Meaning::ExecLabel => options.exec_label.is_some(),
            Meaning::FileLabel => options.file_label.is_some(),
            _ => false,
        }
    }

    /// Refuses an option that does not go with those before it.
    fn check_conflicts(&self, entry: &Entry) -> Result<(), Stop> {
        let (options, mounts) = (&self.options, &self.options.mounts);
        let problem = match entry.meaning {
            Meaning::Argv0 if options.argv0.is_some() => "used multiple times",
            Meaning::Perms if mounts.next_mode.is_some() => "given twice for the same action",
            Meaning::Size if mounts.next_size.is_some() => "given twice for the same action",
            Meaning::Overlay | Meaning::TmpOverlay if mounts.next_layers.is_empty() => {
                "requires at least one --overlay-src"
            }
            Meaning::RoOverlay if mounts.next_layers.len() < 2 => {
                "requires at least two --overlay-src"
            }
            Meaning::Descriptor(Slot::Seccomp) if !options.filters.is_empty() => {
                "cannot be combined with --add-seccomp-fd"
            }
            Meaning::AddSeccomp if options.descriptor(Slot::Seccomp).is_some() => {
                "cannot be combined with --seccomp"
            }
            _ => return Ok(()),
        };
        Err(fail(format!("{} {problem}", entry.name())))
    }

    /// As in bubblewrap, the file gives options only: what follows them in it is ignored.
    fn read_file(&mut self, descriptor: Word) -> Result<(), Stop> {
        let content: &'static [u8] =
            inputs::read_descriptor(inputs::descriptor(descriptor)?, "Can't read --args data")?
                .leak();
        let words = content
            .split_inclusive(|&byte| byte == 0)
            .map(|word| OsStr::from_bytes(word.strip_suffix(b"\0").unwrap_or(word)));
        self.in_file = true;
        self.read_options(&words.collect::<Vec<_>>())?;
        self.in_file = false;
        Ok(())
    }
}

fn too_few_operands(entry: &Entry) -> Stop {
    let amount = match (entry.operand_count(), entry.meaning) {
        (_, Meaning::OverlaySrc) => return fail(OVERLAY_UNFINISHED),
        (_, Meaning::BindFd(_)) => return fail("--bind-fd takes two arguments"),
        (_, Meaning::Argv0 | Meaning::Chdir | Meaning::RemountRo) => "one argument",
        (1, _) => "an argument",
        (2, _) => "two arguments",
        _ => "three arguments",
    };
    fail(format!("{} takes {amount}", entry.name()))
}
