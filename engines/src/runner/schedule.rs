//! Starting a scheduled Task whenever it is due.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::step::{Busy, Stop};
use crate::task::{Concurrency, Schedule};

/// Calls `run` in a thread of its own whenever it is due, until a signal comes. Times that
/// pass while the machine sleeps make one run.
pub fn keep_schedule(schedule: &Schedule, notify: impl Fn(&str), run: impl Fn(&Stop) + Sync) {
    let (zone, run) = (schedule.zone.clone().unwrap_or_else(TimeZone::system), &run);
    let _busy = Busy::begin();
    std::thread::scope(|scope| {
        let mut running: Vec<(Stop, std::thread::ScopedJoinHandle<'_, ()>)> = Vec::new();
        while let Some(due) = schedule.times.after(Timestamp::now(), zone.clone()) {
            notify(&format!(
                "the next run is at {}",
                due.to_zoned_datetime(zone.clone()).strftime("%F %T %Z")
            ));
            // In short steps, since the clock can be set.
            while let Ok(left) = Duration::try_from(Timestamp::now().duration_until(due)) {
                if !Stop::default().sleep(left.min(Duration::from_secs(1))) {
                    return;
                }
            }
            running.retain(|(_, thread)| !thread.is_finished());
            if schedule.concurrency == Concurrency::Forbid && !running.is_empty() {
                notify("skipping this run, because the last has not ended");
                continue;
            }
            while let Some((stop, thread)) =
                running.pop_if(|_| schedule.concurrency == Concurrency::Replace)
            {
                stop.request();
                let _ = thread.join();
            }
            let stop = Stop::default();
            let stopper = stop.clone();
            match std::thread::Builder::new().spawn_scoped(scope, move || run(&stop)) {
                Ok(thread) => running.push((stopper, thread)),
                Err(cause) => notify(&format!(
                    "skipping this run, which cannot be started: {}",
                    orka_host::describe(&cause)
                )),
            }
        }
    });
}
