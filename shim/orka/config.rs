//! `orka config`.

use clap::{CommandFactory, Subcommand};
use orka_engines::Error;
use orka_engines::config::templates::{TEMPLATES, create};
use orka_runtime::Printable;

use crate::{Cli, Context, message};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Write commented templates of the files that are missing
    Init,
    /// Print the path of config.yaml
    Path,
    /// Print a completion script
    Completions { shell: clap_complete::Shell },
}

pub fn main(context: &Context, command: Command) -> Result<u8, Error> {
    let directory = context.caller.config_home().join("orka");
    let mut output = Vec::new();
    match command {
        Command::Path => {
            output = [
                directory.join("config.yaml").as_os_str().as_encoded_bytes(),
                b"\n",
            ]
            .concat()
        }
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "orka", &mut output)
        }
        Command::Init => {
            for (name, content) in TEMPLATES {
                let path = directory.join(name);
                let verb = if path.symlink_metadata().is_ok() {
                    "kept"
                } else if context.dry_run {
                    "would write"
                } else {
                    create(&path, content.as_bytes()).map_err(Error::io("write", &path))?;
                    "wrote"
                };
                if !context.quiet {
                    output.extend(format!("{verb} {}\n", Printable(path)).bytes());
                }
            }
        }
    }
    Ok(message::print(output))
}
