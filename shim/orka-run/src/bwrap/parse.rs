//! Reads bwrap's options, whose order matters, in one pass.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use orka_runtime::sandbox::{Kinds, Source, Upper};

use super::exit::{EarlyExit, fail};
use super::log::Log;
use super::options::Options;
use super::{Word, inputs};
use crate::bwrap_table::{self, Entry, FdOption, OptionKind};

const OVERLAY_UNFINISHED: &str = "--overlay-src must be followed by another --overlay-src or one of --overlay, --tmp-overlay, or --ro-overlay";

pub fn parse(words: &[Word], log: &mut Log) -> Result<Options, EarlyExit> {
    let mut parser = Parser {
        options: Options::new(),
        log,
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
    log: &'a mut Log,
    /// Whether the words come from `--args`.
    in_file: bool,
}

impl Parser<'_> {
    /// Returns the words after the options.
    fn read_options<'w>(&mut self, mut words: &'w [Word]) -> Result<&'w [Word], EarlyExit> {
        while let [word, rest @ ..] = words {
            let entry = match word.as_bytes() {
                b"--" => return Ok(rest),
                bytes @ [b'-', ..] => {
                    bwrap_table::find(bytes).ok_or(EarlyExit::UnknownOption(word))?
                }
                _ => break,
            };
            if entry.kind == OptionKind::Args && self.in_file {
                return Err(fail("--args not supported in arguments file"));
            }
            let (operands, rest) = rest
                .split_at_checked(entry.operand_count())
                .ok_or_else(|| too_few_operands(entry))?;
            self.apply(entry, operands)?;
            self.check_modifiers(entry.kind)?;
            words = rest;
        }
        Ok(words)
    }

    /// A modifier must be taken by the next option that is not one.
    fn check_modifiers(&self, last: OptionKind) -> Result<(), EarlyExit> {
        let mounts = &self.options.mounts;
        let is_modifier = matches!(last, OptionKind::Perms | OptionKind::Size);
        if !is_modifier && mounts.next_mode.is_some() {
            Err(fail(
                "--perms must be followed by an option that creates a file",
            ))
        } else if !is_modifier && mounts.next_size.is_some() {
            Err(fail("--size must be followed by --tmpfs"))
        } else if last != OptionKind::OverlaySrc && !mounts.next_layers.is_empty() {
            Err(fail(OVERLAY_UNFINISHED))
        } else {
            Ok(())
        }
    }

    fn apply(&mut self, entry: &Entry, operands: &[Word]) -> Result<(), EarlyExit> {
        let operand = |index: usize| operands.get(index).copied().unwrap_or_default();
        let (first, second, third) = (operand(0), operand(1), operand(2));
        if self.replaces_earlier(entry.kind) {
            self.log.warn(&format!(
                "Only the last {} option will take effect",
                entry.name()
            ));
        }
        self.check_conflicts(entry)?;
        let options = &mut self.options;
        let mounts = &mut options.mounts;
        match entry.kind {
            OptionKind::Help => return Err(EarlyExit::Help),
            OptionKind::Version => return Err(EarlyExit::Version),
            OptionKind::Args => self.read_file(first)?,
            OptionKind::LevelPrefix => self.log.level_prefix = true,
            OptionKind::Nothing => {}

            OptionKind::Bind(access) => {
                mounts.bind(Source::Path(first.into()), second, access, false)
            }
            OptionKind::BindTry(access) => {
                mounts.bind(Source::Path(first.into()), second, access, true)
            }
            OptionKind::BindFd(access) => mounts.bind(
                Source::Descriptor(inputs::descriptor(first)?),
                second,
                access,
                false,
            ),
            OptionKind::RemountRo => mounts.remount_read_only(first),
            OptionKind::OverlaySrc => mounts.next_layers.push(first.into()),
            OptionKind::Overlay => mounts.overlay(
                third,
                Upper::Host {
                    writes: first.into(),
                    work: second.into(),
                },
            ),
            OptionKind::TmpOverlay => mounts.overlay(first, Upper::Discarded { mode: 0o755 }),
            OptionKind::RoOverlay => mounts.overlay(first, Upper::ReadOnly),
            OptionKind::Proc => mounts.proc(first),
            OptionKind::Dev => mounts.dev(first),
            OptionKind::Tmpfs => mounts.tmpfs(first),
            OptionKind::Mqueue => mounts.mqueue(first),
            OptionKind::Dir => mounts.directory(first),
            OptionKind::File => mounts.data(inputs::descriptor(first)?, second, None),
            OptionKind::BindData(access) => {
                mounts.data(inputs::descriptor(first)?, second, Some(access))
            }
            OptionKind::Symlink => mounts.symlink(first, second),
            OptionKind::Chmod => mounts.chmod(inputs::mode(first, "--chmod")?, second),
            OptionKind::Perms => mounts.next_mode = Some(inputs::mode(first, "--perms")?),
            OptionKind::Size => mounts.next_size = Some(inputs::size(first)?),

            OptionKind::UnshareAll => {
                options.try_unshare_user = true;
                options.unshare |= Kinds::CLONE_NEWIPC
                    | Kinds::CLONE_NEWPID
                    | Kinds::CLONE_NEWNET
                    | Kinds::CLONE_NEWUTS
                    | Kinds::CLONE_NEWCGROUP;
            }
            OptionKind::ShareNet => options.unshare.remove(Kinds::CLONE_NEWNET),
            OptionKind::Unshare(kind) => options.unshare |= kind,
            OptionKind::UnshareUserTry => options.try_unshare_user = true,
            OptionKind::DisableUserns => options.disable_userns = true,
            OptionKind::AssertUsernsDisabled => options.assert_userns_disabled = true,
            OptionKind::Descriptor(option) => {
                options.set_descriptor(option, inputs::descriptor(first)?)
            }
            OptionKind::Uid => options.uid = Some(inputs::id(first, "uid")?),
            OptionKind::Gid => options.gid = Some(inputs::id(first, "gid")?),
            OptionKind::Hostname => options.hostname = Some(first),

            OptionKind::Argv0 => options.argv0 = Some(first),
            OptionKind::Chdir => options.chdir = Some(first),
            OptionKind::ClearEnv => options.environment.clear(),
            OptionKind::SetEnv => options
                .environment
                .set(first, Some(second))
                .then_some(())
                .ok_or_else(|| fail("setenv failed"))?,
            OptionKind::UnsetEnv => options
                .environment
                .set(first, None)
                .then_some(())
                .ok_or_else(|| fail("unsetenv failed"))?,
            OptionKind::LockFile => options.lock_files.push(first),
            OptionKind::ExecLabel => options.exec_label = Some(inputs::label(first)?),
            OptionKind::FileLabel => options.file_label = Some(inputs::label(first)?),
            OptionKind::AddSeccomp => options
                .filters
                .push(inputs::filter(inputs::descriptor(first)?)?),
            OptionKind::NewSession => options.new_session = true,
            OptionKind::DieWithParent => options.die_with_parent = true,
            OptionKind::AsPid1 => options.as_pid_1 = true,
            OptionKind::CapAdd => options
                .capability_changes
                .push((inputs::capabilities(first)?, true)),
            OptionKind::CapDrop => options
                .capability_changes
                .push((inputs::capabilities(first)?, false)),
        }
        Ok(())
    }

    fn replaces_earlier(&self, kind: OptionKind) -> bool {
        let options = &self.options;
        match kind {
            OptionKind::Descriptor(option) => options.descriptor(option).is_some(),
            OptionKind::Uid => options.uid.is_some(),
            OptionKind::Gid => options.gid.is_some(),
            OptionKind::Hostname => options.hostname.is_some(),
            OptionKind::Chdir => options.chdir.is_some(),
            OptionKind::ExecLabel => options.exec_label.is_some(),
            OptionKind::FileLabel => options.file_label.is_some(),
            _ => false,
        }
    }

    /// Refuses an option that does not go with those before it.
    fn check_conflicts(&self, entry: &Entry) -> Result<(), EarlyExit> {
        let (options, mounts) = (&self.options, &self.options.mounts);
        let problem = match entry.kind {
            OptionKind::Argv0 if options.argv0.is_some() => "used multiple times",
            OptionKind::Perms if mounts.next_mode.is_some() => "given twice for the same action",
            OptionKind::Size if mounts.next_size.is_some() => "given twice for the same action",
            OptionKind::Overlay | OptionKind::TmpOverlay if mounts.next_layers.is_empty() => {
                "requires at least one --overlay-src"
            }
            OptionKind::RoOverlay if mounts.next_layers.len() < 2 => {
                "requires at least two --overlay-src"
            }
            OptionKind::Descriptor(FdOption::Seccomp) if !options.filters.is_empty() => {
                "cannot be combined with --add-seccomp-fd"
            }
            OptionKind::AddSeccomp if options.descriptor(FdOption::Seccomp).is_some() => {
                "cannot be combined with --seccomp"
            }
            _ => return Ok(()),
        };
        Err(fail(format!("{} {problem}", entry.name())))
    }

    /// As in bubblewrap, the file gives options only: what follows them in it is ignored.
    fn read_file(&mut self, descriptor: Word) -> Result<(), EarlyExit> {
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

fn too_few_operands(entry: &Entry) -> EarlyExit {
    let amount = match (entry.operand_count(), entry.kind) {
        (_, OptionKind::OverlaySrc) => return fail(OVERLAY_UNFINISHED),
        (_, OptionKind::BindFd(_)) => return fail("--bind-fd takes two arguments"),
        (_, OptionKind::Argv0 | OptionKind::Chdir | OptionKind::RemountRo) => "one argument",
        (1, _) => "an argument",
        (2, _) => "two arguments",
        _ => "three arguments",
    };
    fail(format!("{} takes {amount}", entry.name()))
}
