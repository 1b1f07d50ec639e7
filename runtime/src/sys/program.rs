//! Hiding the arguments and the environment that a cloned child has from its parent.

use rustix::io::{Errno, Result};

/// Overwrites what `/proc/PID/cmdline` and `environ` show with `title`. `stat` is the content of
/// this process's `/proc/self/stat`.
///
/// # Safety
/// `stat` must really be that. The process must have no other thread, and must never again use a
/// reference to its original arguments or environment.
pub(crate) unsafe fn wipe_arguments_and_environment(stat: &[u8], title: &[u8]) -> Result<()> {
    // proc_pid_stat(5): fields 48 to 51 bound the two areas; field 3 follows the command's name.
    let after_name = stat.rsplit(|&byte| byte == b')').next().unwrap_or(stat);
    let mut fields = str::from_utf8(after_name)
        .unwrap_or("")
        .split_ascii_whitespace()
        .skip(48 - 3);
    for text in [title, b""] {
        let mut address = || fields.next().and_then(|field| field.parse::<usize>().ok());
        let (start, end) = address()
            .zip(address())
            .filter(|(start, end)| *start != 0 && start <= end)
            .ok_or(Errno::INVAL)?;
        let area = std::ptr::with_exposed_provenance_mut::<u8>(start);
        // SAFETY: the kernel says that this is the area on our own stack that holds the strings,
        // and the caller has given up all references to them.
        unsafe {
            area.write_bytes(0, end - start);
            area.copy_from(
                text.as_ptr(),
                text.len().min((end - start).saturating_sub(1)),
            );
        }
    }
    Ok(())
}
