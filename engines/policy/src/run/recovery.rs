//! The duties that need nothing but a run's record, so that any later launch can do them for a run
//! that was killed.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use orka_host::{Printable, describe};

use super::record::Duties;
use crate::context::Context;
use crate::copies::{Original, PrivateCopy};
use crate::set_aside;
use crate::shadow::Shadows;
use crate::store::{Layout, StoreLock};
use crate::trees::Trees;
use crate::trust::Records;
use crate::trust::journal::{self, Journal};

/// Finishes a killed run. Returns false if that has to be tried again.
pub(super) fn finish_killed(duties: &Duties, records: &Records, notify: fn(&str)) -> bool {
    duties
        .must_not_exist
        .iter()
        .for_each(|path| set_aside(Path::new(path), notify));
    for path in duties
        .watched
        .iter()
        .map(Path::new)
        .filter(|path| path.symlink_metadata().is_ok())
    {
        notify(&format!(
            "{} is new since a run that was killed began, and could make the agent run programs outside the sandbox; if you did not make it, read it first",
            Printable(path)
        ));
    }
    for &inode in &duties.journals {
        // A failure leaves the run open, which can only make later ones hide more.
        let _ = Journal::open(records.journal_of(inode))
            .and_then(|journal| journal.end(duties.start, journal::now()));
    }
    if let Some(scratch) = &duties.scratch {
        let _ = crate::files::remove_tree(Path::new(scratch));
    }
    // Delivering takes the project's shadows, so it is left to the next launch there.
    duties.copies.iter().all(|directory| {
        let layout = Layout::of(Path::new(directory));
        // Whatever fails here is tried again by that launch.
        let _ = deliver_home(&layout, records, notify);
        layout.mark_undelivered().is_ok()
    })
}

/// An agent's home cannot wait: its login may have been refreshed, which makes the host's invalid.
fn deliver_home(layout: &Layout, records: &Records, notify: fn(&str)) -> io::Result<()> {
    let Some((
        copy @ PrivateCopy {
            original: Original::Home(_),
            ..
        },
        trees,
    )) = PrivateCopy::load(layout)?
    else {
        return Ok(());
    };
    let context = Context {
        shadows: &Shadows::default(),
        trees: Trees(&trees),
        git_dirs: &[],
        substitutes: &[],
        records,
        notify,
    };
    copy.recover(&StoreLock::take_if_free(&layout.store)?, context)
        .map(drop)
}

/// Renames what has appeared in an agent's home during a killed run of a release that shared that
/// directory with the sandbox.
fn set_aside(path: &Path, notify: fn(&str)) {
    match set_aside::rename_if_present(path) {
        Ok(None) => {}
        Ok(Some(new)) => notify(&format!(
            "{} is new since a run began, and could make the agent run programs outside the sandbox; it is now {}",
            Printable(path),
            Printable(new)
        )),
        Err(error) => notify(&format!(
            "cannot check {}: {}; read it before you run the agent outside the sandbox",
            Printable(path),
            describe(&error)
        )),
    }
}

/// Does what the killed runs of 0.2 have left in `vacant-v1`. Each of its files lists paths that
/// must not exist, with a NUL after each, and is locked while its run lasts.
pub(super) fn finish_killed_before_0_3(directory: &Path, notify: fn(&str)) -> io::Result<()> {
    let finish = |list: &Path| {
        let (mut file, mut paths) = (File::open(list)?, Vec::new());
        if file.try_lock_shared().is_err() {
            return Ok(());
        }
        file.read_to_end(&mut paths)?;
        let whole = paths
            .split_inclusive(|&byte| byte == 0)
            .filter_map(|path| path.strip_suffix(b"\0"));
        whole.for_each(|path| set_aside(Path::new(OsStr::from_bytes(path)), notify));
        fs::remove_file(list)
    };
    let unless_gone = |result: io::Result<()>| match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    };
    unless_gone(
        fs::read_dir(directory)
            .and_then(|mut lists| lists.try_for_each(|list| unless_gone(finish(&list?.path())))),
    )
}
