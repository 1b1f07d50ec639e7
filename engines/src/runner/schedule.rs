//! Starting a scheduled Task whenever it is due.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::step::{Busy, Stop};
use crate::task::{Concurrency, Schedule};

/// Calls `run` in a thread of its own whenever it is due, until a signal comes. Times that
/// pass while the machine sleeps make one run. `skip` is told why a run is left out.
pub fn keep_schedule(
    schedule: &Schedule,
    notify: impl Fn(&str),
    skip: impl Fn(&str),
    run: impl Fn(&Stop) + Sync,
) {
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
            if is_too_late(schedule, due, &zone, Timestamp::now()) {
                skip("its startingDeadlineSeconds have passed");
                continue;
            }
            running.retain(|(_, thread)| !thread.is_finished());
            if schedule.concurrency == Concurrency::Forbid && !running.is_empty() {
                skip("the last run has not ended");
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
                Err(cause) => skip(&format!(
                    "it cannot be started: {}",
                    orka_host::describe(&cause)
                )),
            }
        }
    });
}

/// Whether even the latest time that has come since `due` is past the schedule's deadline.
fn is_too_late(schedule: &Schedule, due: Timestamp, zone: &TimeZone, now: Timestamp) -> bool {
    let Some(seconds) = schedule.starting_deadline else {
        return false;
    };
    // Even a run that is on time starts a moment after its time.
    let earliest = now - Duration::from_secs(u64::from(seconds) + 1);
    let later_times =
        std::iter::successors(Some(due), |time| schedule.times.after(*time, zone.clone()));
    !later_times
        .take_while(|time| *time <= now)
        .any(|time| time >= earliest)
}
