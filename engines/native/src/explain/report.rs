//! `--report FILE`: a run's status, time, memory and findings as JSON.
//!
//! The file is often in the project, where the command can put a link in its place or in that of its
//! directory. So the directory is opened before the command starts, and the report is a new file in it
//! that is renamed over whatever has the name.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Instant;

use orka_host::{FileError, Outcome, Printable, user_file};
use orka_policy::{Caller, Job, Reporting};
use orka_runtime::{OomKills, PeakMemory};
use rustix::fs::{Access, Mode, OFlags, ResolveFlags};
use serde_json::{Value, json};

use super::findings::{self, Findings};
use crate::Error;

const VERSION: u32 = 1;

/// A report that is yet to be written.
#[derive(Debug)]
pub(crate) struct Report {
    path: PathBuf,
    destination: Destination,
    started: Instant,
}

#[derive(Debug)]
enum Destination {
    /// A directory, and a name in it.
    Name(OwnedFd, OsString),
    /// One of the caller's descriptors, or `/dev/null`.
    Stream(File),
}

/// Writes the report, if one is wanted, of a job that failed with `status` before it could be run.
pub fn report_failure(
    reporting: &Reporting,
    caller: &Caller,
    status: u8,
    error: &dyn std::fmt::Display,
) {
    let written = reporting.file.as_deref().map(|path| {
        Report::begin(path, caller)?.finish(
            &Job::default(),
            Err((status, error.to_string())),
            &Findings::default(),
        )
    });
    if let Some(Err(error)) = written {
        (caller.notify)(&error.to_string());
    }
}

fn cannot_write(path: &Path, source: io::Error) -> Error {
    let remedy = "; give --report a file in a directory that you can write to";
    FileError {
        remedy,
        ..FileError::of("write the report", path)(source)
    }
    .into()
}

impl Report {
    /// Fails now if the report could not be written later. It writes nothing.
    pub(crate) fn begin(path: &Path, caller: &Caller) -> Result<Self, Error> {
        let streams = [
            "/dev/stdout",
            "/dev/stderr",
            "/dev/null",
            "/dev/fd",
            "/proc/self/fd",
        ];
        let failed = |error: io::Error| cannot_write(path, error);
        let destination = match (path.parent(), path.file_name()) {
            _ if streams.iter().any(|stream| path.starts_with(stream)) => {
                Destination::Stream(File::options().append(true).open(path).map_err(failed)?)
            }
            (Some(parent), Some(name))
                if !path.symlink_metadata().is_ok_and(|found| found.is_dir()) =>
            {
                let found = orka_host::host_path::resolve(parent).map_err(failed)?;
                let real = caller.refuse_planted(parent, found)?.real;
                Destination::Name(open_writable(&real).map_err(failed)?, name.to_owned())
            }
            _ => return Err(failed(io::Error::from_raw_os_error(libc::EISDIR))),
        };
        Ok(Self {
            path: path.to_owned(),
            destination,
            started: Instant::now(),
        })
    }

    /// `ended` is the command's outcome, or the status and the text of our own error.
    pub(crate) fn finish(
        self,
        job: &Job,
        ended: Result<Outcome, (u8, String)>,
        findings: &Findings,
    ) -> Result<(), Error> {
        let text = format!("{:#}\n", self.document(job, ended, findings));
        let written = match self.destination {
            Destination::Stream(mut stream) => stream.write_all(text.as_bytes()),
            Destination::Name(directory, name) => {
                let rename = |_: &File, draft: &Path| {
                    Ok(rustix::fs::renameat(&directory, draft, &directory, &name)?)
                };
                user_file::publish(
                    &directory,
                    &user_file::draft_of("report"),
                    0o666,
                    text.as_bytes(),
                    rename,
                )
            }
        };
        written.map_err(|error| cannot_write(&self.path, error))
    }

    fn document(
        &self,
        job: &Job,
        ended: Result<Outcome, (u8, String)>,
        findings: &Findings,
    ) -> Value {
        let text = |path: &PathBuf| Printable(path).to_string();
        let peak_memory = findings.observed.peak_memory.map(|peak| match peak {
            PeakMemory::Cgroup(bytes) => json!({ "bytes": bytes, "of": "cgroup" }),
            PeakMemory::LargestProcess(bytes) => json!({ "bytes": bytes, "of": "largest_process" }),
        });
        let oom_kills = findings.observed.oom_kills.map(|kills| match kills {
            OomKills::InSandbox(count) => json!({ "count": count, "certain": true }),
            OomKills::Nearby(count) => json!({ "count": count, "certain": false }),
        });
        let shadows = findings
            .shadows
            .iter()
            .map(|shadow| json!({ "path": text(&shadow.path), "reason": shadow.reason }));
        let hosts = findings.network.refusals.iter().map(|refusal| {
            let flag = findings::flag_for(refusal).map(|flag| flag.spelt_for(job));
            json!({ "host": refusal.host.to_string(), "port": refusal.port, "flag": flag })
        });
        let hidden = findings.hidden.as_ref().map(|hidden| {
            let paths = hidden.paths.iter().map(|hidden| {
                json!({
                    "path": text(&hidden.path),
                    "count": hidden.count,
                    "rule": hidden.rule,
                    "on_purpose": hidden.risk.is_some(),
                    "flag": hidden.flag.as_ref().map(|flag| flag.spelt_for(job)),
                })
            });
            json!({ "paths": Value::from_iter(paths), "truncated": hidden.is_truncated })
        });
        json!({
            "version": VERSION,
            "status": ended.as_ref().map_or_else(|(status, _)| *status, |outcome| outcome.status()),
            "timed_out": ended == Ok(Outcome::TimedOut),
            "error": ended.err().map(|(_, text)| text),
            "seconds": self.started.elapsed().as_secs_f64(),
            "peak_memory": peak_memory,
            "oom_kills": oom_kills,
            "opened_shadows": Value::from_iter(shadows),
            "refused_hosts": Value::from_iter(hosts),
            "lost_writes": Value::from_iter(findings.lost_writes.iter().map(text)),
            "hidden": hidden,
        })
    }
}

/// Opens the real path `directory`, unless a link has come in the way since it was resolved.
fn open_writable(directory: &Path) -> io::Result<OwnedFd> {
    rustix::fs::access(directory, Access::WRITE_OK)?;
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(
        rustix::fs::CWD,
        directory,
        flags,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )?)
}
