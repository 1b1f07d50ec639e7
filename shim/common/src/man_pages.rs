//! Man pages, from the definitions that the parser uses.

use std::path::Path;

use clap::Command;
use clap_mangen::Man;
use orka_host::FileError;

const SEE_ALSO: &str = r".SH SEE ALSO
.BR orka (1),
.BR orka\-run (1)
.PP
The manual is in \fIshare/doc/orka\-run\fR of a packaged installation, and in \fIdocs\fR of the source.
";

/// Writes a page for `command` and for each subcommand, and makes `directory` if it is missing.
pub fn write(command: Command, directory: &Path) -> Result<(), FileError> {
    std::fs::create_dir_all(directory).map_err(FileError::of("create", directory))?;
    let mut command = command.disable_help_subcommand(true);
    command.build();
    write_tree(&command, directory)
}

fn write_tree(command: &Command, directory: &Path) -> Result<(), FileError> {
    // The generator's own synopsis lists each option as if it took no value.
    let usage = command.clone().render_usage().to_string();
    let synopsis = usage.trim_start_matches("Usage: ").to_owned();
    let page = Man::new(command.clone().override_usage(synopsis))
        // Unquoted, an empty date would shift the fields after it.
        .date("\"\"")
        .source(concat!("orka-run ", env!("CARGO_PKG_VERSION")));
    let path = directory.join(page.get_filename());
    let mut bytes = Vec::new();
    page.render(&mut bytes)
        .and_then(|()| {
            let text = String::from_utf8_lossy(&bytes).replace(".SH EXTRA", ".SH NOTES");
            std::fs::write(&path, text + SEE_ALSO)
        })
        .map_err(FileError::of("write", &path))?;
    command
        .get_subcommands()
        .try_for_each(|subcommand| write_tree(subcommand, directory))
}
