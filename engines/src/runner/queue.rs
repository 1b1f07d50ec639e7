//! Running Tasks in their order, some at once, until one fails.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::record::{Phase, Record};
use super::step::Stop;
use crate::task::Task;

/// Calls `run` for each of `tasks`, in up to `jobs` threads, of which this is one. After a failure
/// or a signal those that run go on to their end, and the rest are skipped.
///
/// `report` gets every Task's record, and returns its status. The result is the status of the first
/// Task that failed or was cancelled, if one did or was.
pub fn run_in_turn(
    tasks: &[&Task],
    jobs: usize,
    run: impl Fn(&Task) -> Record + Sync,
    report: impl Fn(&Record) -> u8 + Sync,
) -> Option<u8> {
    let (next, failure) = (AtomicUsize::new(0), OnceLock::<(u8, String)>::new());
    let work = || {
        while failure.get().is_none()
            && let Some(task) = tasks.get(next.fetch_add(1, SeqCst))
        {
            let record = run(task);
            let status = report(&record);
            if status != 0 || record.phase == Phase::Cancelled {
                failure.get_or_init(|| (status, task.name.clone()));
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..jobs.min(tasks.len()) {
            // With fewer threads, it only takes longer.
            let _ = std::thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    let (status, name) = failure.into_inner()?;
    let why = match Stop::default().signal() {
        Some(signal) => format!("orka got {signal}"),
        None => format!("{name} failed"),
    };
    for task in tasks.iter().skip(next.into_inner()) {
        report(&Record::skipped(&task.name, &why));
    }
    Some(status)
}
