//! What the launcher tells the caller through `--info-fd` and `--json-status-fd`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;

use nix::sys::signal::{SigSet, Signal};
use orka_host::describe;
use orka_runtime::sandbox::{Kinds, Pause};
use orka_runtime::{Child, NAMESPACE_NAMES, sys};

use super::exit::{EarlyExit, fail};
use super::options::Options;
use crate::bwrap_table::FdOption;

pub struct Reports {
    info: Option<File>,
    status: Option<File>,
    /// Readable once the caller has written the id maps.
    maps_written: Option<File>,
}

fn cannot_write(error: impl Into<io::Error>) -> EarlyExit {
    fail(format!("Write to info_fd: {}", describe(&error.into())))
}

impl Reports {
    pub fn open(options: &Options) -> Result<Self, EarlyExit> {
        let numbers = [FdOption::Info, FdOption::JsonStatus, FdOption::UsernsBlock]
            .map(|option| options.descriptor(option));
        let mut files: [Option<File>; 3] = [None, None, None];
        for (index, number) in numbers
            .into_iter()
            .enumerate()
            .filter_map(|(index, number)| Some((index, number?)))
        {
            // One socket may serve as several of them.
            let earlier = numbers[..index]
                .iter()
                .position(|&other| other == Some(number))
                .and_then(|other| files[other].as_ref());
            let opened =
                earlier.map_or_else(|| Ok(sys::take_inherited(number)?.into()), File::try_clone);
            files[index] = Some(opened.map_err(cannot_write)?);
        }
        let [info, status, maps_written] = files;
        Ok(Self {
            info,
            status,
            maps_written,
        })
    }

    /// Reports the child's pid and its new namespaces, while it is paused after the clone.
    pub fn report_child(&mut self, child: &mut Child<'_>, created: Kinds) -> Result<(), EarlyExit> {
        if self.info.is_none() && self.status.is_none() {
            return Ok(());
        }
        child.reach(Pause::Cloned)?;
        let mut members = vec![format!("\"child-pid\": {}", child.pid())];
        // The user namespace is left out, because the child may still enter a nested one.
        for (_, name) in NAMESPACE_NAMES
            .iter()
            .filter(|(kind, _)| (created - Kinds::CLONE_NEWUSER).contains(*kind))
        {
            let namespace = std::fs::metadata(format!("/proc/{}/ns/{name}", child.pid()));
            members.extend(
                namespace.map(|namespace| format!("\"{name}-namespace\": {}", namespace.ino())),
            );
        }
        if let Some(mut info) = self.info.take() {
            info.write_all(format!("{{\n    {}\n}}\n", members.join(",\n    ")).as_bytes())
                .map_err(cannot_write)?;
        }
        if let Some(status) = &mut self.status {
            status
                .write_all(format!("{{ {} }}\n", members.join(", ")).as_bytes())
                .map_err(cannot_write)?;
        }
        if let Some(mut maps_written) = self.maps_written.take() {
            // A byte and the end of the file mean the same.
            let _ = maps_written.read_exact(&mut [0]);
        }
        Ok(child.resume()?)
    }

    /// Reports the exit code. It is called only if the command did start.
    pub fn report_exit(self, exit_code: u8) {
        if let Some(mut status) = self.status {
            // The caller may have stopped listening, which must not change the exit status.
            let _ = SigSet::from(Signal::SIGPIPE).thread_block();
            let _ = status.write_all(format!("{{ \"exit-code\": {exit_code} }}\n").as_bytes());
        }
    }
}
