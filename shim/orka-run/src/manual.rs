//! All interfaces described together: `orka-run completions`, `orka-run man-pages`, and the help.

use std::ffi::OsStr;
use std::path::PathBuf;

use clap::{Arg, ArgAction, Command, CommandFactory, Parser};
use clap_complete::Shell;
use orka_cli_common::{completions, man_pages, message};

use crate::bwrap_table::{self, OptionKind};
use crate::{cache, doctor, held, init, oci, standalone_options, trust, why};

const SYNOPSIS: &str = "\
orka-run [OPTIONS] -- COMMAND [ARGS...]
orka-run BUBBLEWRAP-OPTION... [--] COMMAND [ARGS...]
orka-run [OCI-RUNTIME-OPTIONS] VERB ...
orka-run why|doctor|init|held|trust|cache|completions|man-pages ...";

const DESCRIPTION: &str = "\
The first argument picks one of three interfaces, whose options do not mix.

The sandbox runs COMMAND as you, with no capabilities, under seccomp and Landlock. It sees the current
directory, the system's programs and your toolchains. Files that match a .orkashadow in or above that
directory, or ~/.config/orka/orkashadow, show as empty. A .orka.yaml there holds the project's options;
those that could widen the sandbox wait for orka-run trust.

With a bubblewrap option first, or under the name bwrap, it does exactly what those options say, in
their order, and adds no protection of its own.

With a verb, it is an OCI runtime with runc's command line.";

const EXIT_STATUS: &str = "\
Exit status: the command's, or 128+N if signal N killed it; 124 after --timeout; 125 for an error
of orka-run's; 126 if the command cannot be run; 127 if it is not found.";

/// Print a completion script
#[derive(Debug, Parser)]
#[command(name = "completions", bin_name = "orka-run completions")]
struct Completions {
    /// The shell to print it for
    shell: Shell,
}

/// Write the man pages
#[derive(Debug, Parser)]
#[command(name = "man-pages", bin_name = "orka-run man-pages")]
struct ManPages {
    /// Where to write them, such as ~/.local/share/man/man1
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

pub fn print_completions(arguments: &[&OsStr]) -> u8 {
    match Completions::try_parse_from(arguments) {
        Err(error) => message::usage(&error),
        Ok(Completions { shell }) => message::print(completions::script(
            shell,
            &all_interfaces(),
            command_completion(shell),
        )),
    }
}

pub fn write_man_pages(arguments: &[&OsStr]) -> u8 {
    match ManPages::try_parse_from(arguments) {
        Err(error) => message::usage(&error),
        Ok(ManPages { directory }) => {
            man_pages::write(all_interfaces(), &directory).map_or_else(message::fail, |()| 0)
        }
    }
}

/// Shell code that completes the words after `--` as a command line of their own.
fn command_completion(shell: Shell) -> &'static str {
    match shell {
        Shell::Bash => {
            r#"if declare -F _command_offset >/dev/null; then
                _command_offset $((i + 1))
            elif ((COMP_CWORD == i + 1)); then
                mapfile -t COMPREPLY < <(compgen -c -- "$2")
            fi"#
        }
        Shell::Zsh => "_normal",
        Shell::Fish => {
            "-x -a '(set -l words (commandline -opc); set -e words[1..(contains -i -- -- $words)]; \
             complete -C (string join -- \" \" (string escape -- $words) (commandline -ct)))'"
        }
        _ => "",
    }
}

fn utilities() -> [Command; 8] {
    [
        why::command(),
        doctor::command(),
        init::command(),
        held::command(),
        trust::command(),
        cache::command(),
        Completions::command(),
        ManPages::command(),
    ]
}

/// The subcommands, for `--help`.
fn summary() -> String {
    let mut text = String::from("Other commands, each with its own --help:\n");
    for utility in utilities() {
        let about = utility.get_about().unwrap_or_default();
        text += &format!("  {:<12} {about}\n", utility.get_name());
    }
    let runtime = oci::description::command();
    text += "\nWith one of these verbs, after any of these options, it is an OCI runtime:\n ";
    for verb in runtime.get_subcommands() {
        text += &format!(" {}", verb.get_name());
    }
    text += "\n ";
    for name in runtime.get_arguments().filter_map(Arg::get_long) {
        text += &format!(" --{name}");
    }
    text + "\n"
}

/// All interfaces as one clap command, from which man pages and completions are generated. Nothing
/// is parsed with it.
fn all_interfaces() -> Command {
    let runtime = oci::description::command();
    let globals = runtime
        .get_arguments()
        .map(|option| option.clone().help_heading("OCI runtime options"));
    standalone_options::command()
        .subcommand_negates_reqs(true)
        .override_usage(SYNOPSIS)
        .long_about(DESCRIPTION)
        .after_help(EXIT_STATUS)
        .args(bwrap_options())
        .args(globals)
        .subcommands(utilities())
        .subcommands(
            runtime
                .get_subcommands()
                .map(|verb| verb.clone().display_order(999)),
        )
}

fn bwrap_options() -> impl Iterator<Item = Arg> {
    bwrap_table::documented()
        .filter(|(entry, _)| !matches!(entry.kind, OptionKind::Help | OptionKind::Version))
        .map(|(entry, help)| {
            let option = Arg::new(entry.name())
                .long(entry.name().trim_start_matches('-'))
                .help(help)
                .help_heading("Bubblewrap options");
            match entry.operand_count() {
                0 => option.action(ArgAction::SetTrue),
                _ => option
                    .value_names(entry.operands())
                    .action(ArgAction::Append),
            }
        })
}

/// Prints `orka-run --help`.
pub fn print_help() -> u8 {
    message::print(format!(
        "{}\n{EXIT_STATUS}\n\n{}\n{}\n",
        standalone_options::command().render_help(),
        summary(),
        bwrap_summary()
    ))
}

/// The names of bubblewrap's options, for `--help`. Codex looks there for several of them before it
/// uses a `bwrap`.
fn bwrap_summary() -> String {
    let mut text = String::from(
        "With a bwrap option first, or under the name bwrap, it is a drop-in bubblewrap:\n ",
    );
    for name in bwrap_table::documented().map(|(entry, _)| entry.name()) {
        let column = text.len() - text.rfind('\n').unwrap_or(0);
        text += if column + name.len() > 98 {
            "\n  "
        } else {
            " "
        };
        text += name;
    }
    text
}
