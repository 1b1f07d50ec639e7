//! Shells' completion scripts, from the definitions that the parser uses.

use clap::Command;
use clap_complete::Shell;

/// The generators know nothing of `--`. `after_separator` is `shell`'s code to complete what follows
/// it: a statement, or for fish the options of `complete`.
pub fn script(shell: Shell, command: &Command, after_separator: &str) -> String {
    let program = crate::message::program_name();
    // With a positional argument beside them, zsh's script looks for subcommands a word too late.
    let options = command.get_arguments().filter(|arg| !arg.is_positional());
    let mut command = Command::new(program)
        .version(env!("CARGO_PKG_VERSION"))
        .disable_help_subcommand(true)
        .args(options)
        .subcommands(command.get_subcommands());
    let mut bytes = Vec::new();
    clap_complete::generate(shell, &mut command, program, &mut bytes);
    let script = String::from_utf8_lossy(&bytes);
    let insert = |script: &str, anchor: &str, lines: &str| {
        let lines = lines.replace("ACTION", after_separator);
        script.replacen(anchor, &format!("{anchor}{lines}"), 1)
    };
    match shell {
        // clap_complete spells a name with a hyphen in two ways, and so its script finds no
        // subcommand.
        Shell::Bash => insert(&script, "    COMPREPLY=()\n", BASH).replace(
            &program.replace('-', "__subcmd__"),
            &program.replace('-', "__"),
        ),
        // clap_complete does not escape the colon in a name such as PATH[:DEST], which zsh reads as
        // a separator.
        Shell::Zsh => insert(&script, "    local ret=1\n", ZSH).replace("[:", "[\\:"),
        // clap_complete's script takes an option that still lacks its value for a subcommand.
        Shell::Fish => {
            insert(&script, "    set -e cmd[1]\n", FISH).replace("or return\n", "or return 0\n")
                + &format!(
                    "complete -c {program} -n 'contains -- -- (commandline -opc)' {after_separator}\n"
                )
        }
        _ => script.into_owned(),
    }
}

const BASH: &str = r#"    for ((i = 1; i < COMP_CWORD; i++)); do
        if [[ ${COMP_WORDS[i]} == -- ]]; then
            ACTION
            return 0
        fi
    done
"#;

const ZSH: &str = "    local separator=${words[(i)--]}
    if (( separator < CURRENT )); then
        shift separator words
        (( CURRENT -= separator ))
        ACTION
        return
    fi
";

const FISH: &str = "    contains -- -- $cmd
    and return 1
";
