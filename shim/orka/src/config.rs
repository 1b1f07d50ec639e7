//! `orka config`: sets up the configuration files, shell completion and man pages.

use std::path::PathBuf;

use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;
use orka_cli_common::{completions, man_pages, message};
use orka_config::templates::TEMPLATES;
use orka_config::yaml::refuse_misnamed;
use orka_engines::Error;
use orka_host::Printable;
use orka_host::user_file::create;

use crate::{Cli, Context, scratch};

/// Each is in the directory of the settings, but for the last.
const PATHS: [(&str, &str); 5] = [
    ("defaults", "config.yaml"),
    ("environments", "environments.yaml"),
    ("shadow", "orkashadow"),
    ("dockerfile", "Dockerfile.base"),
    ("scratchpads", ""),
];

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Write commented templates of the files that are missing
    Init,
    /// Print where the settings and the scratchpads are
    Path {
        /// Print this path alone
        #[arg(value_parser = PATHS.map(|(name, _)| name))]
        name: Option<String>,
    },
    /// Print a completion script
    Completions {
        /// The shell to print it for
        shell: Shell,
    },
    /// Write the man pages
    ManPages {
        /// Where to write them, such as ~/.local/share/man/man1
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
}

pub fn main(context: &Context, command: Command) -> Result<u8, Error> {
    let directory = context.caller.config_home().join("orka");
    let mut output = Vec::new();
    match command {
        Command::Path { name: wanted } => {
            for (name, file) in PATHS {
                match &wanted {
                    None => output.extend(format!("{name:<13}").bytes()),
                    Some(wanted) if wanted != name => continue,
                    Some(_) => {}
                }
                let path = if file.is_empty() {
                    scratch::parent(context)
                } else {
                    directory.join(file)
                };
                output.extend([path.as_os_str().as_encoded_bytes(), b"\n"].concat());
            }
        }
        Command::Completions { shell } => {
            let of_files = match shell {
                Shell::Zsh => "_files",
                Shell::Fish => "-F",
                _ => "",
            };
            output = completions::script(shell, &Cli::command(), of_files).into()
        }
        Command::ManPages { directory } if context.dry_run => {
            output = format!("would write to {}\n", Printable(directory)).into()
        }
        Command::ManPages { directory } => man_pages::write(Cli::command(), &directory)?,
        Command::Init => {
            for (name, content) in TEMPLATES {
                let path = directory.join(name);
                let exists = path.symlink_metadata().is_ok();
                // If the user has written this file under a slightly wrong name, the template would
                // keep later runs from reporting that.
                if !exists && name.ends_with(".yaml") {
                    refuse_misnamed(&path)?;
                }
                let verb = if exists {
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
