//! `--explain` and `--report`.

use std::path::PathBuf;

use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use orka_policy::Reporting;

#[derive(Debug, Default, Args)]
pub struct ReportOptions {
    /// Afterwards, list what the command looked for and the sandbox hides, with the flags that show it
    #[arg(long)]
    explain: bool,
    /// Write the status, the time, the peak memory and what was in the way to this file, as JSON
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(std::path::absolute))]
    report: Option<PathBuf>,
}

impl ReportOptions {
    /// A dry run has nothing to report, and must write nothing.
    pub fn reporting(&self, is_dry_run: bool) -> Reporting {
        Reporting {
            explain: self.explain,
            file: self.report.clone().filter(|_| !is_dry_run),
            suggests_volumes: false,
        }
    }
}
