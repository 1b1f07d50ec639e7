//! The `events` verb, which prints a container's statistics and OOM kills as JSON.

use std::time::{Duration, Instant};

use clap::Parser;
use orka_cli_common::message;
use orka_oci::Status;
use serde_json::json;

use super::{Invocation, VerbError, refusal};

/// Print a container's usage and out-of-memory events as lines of JSON, until it stops
#[derive(Debug, Parser)]
pub struct Events {
    /// Print the usage once
    #[arg(long)]
    stats: bool,
    /// The time between reports of the usage
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = orka_cli_common::job_options::duration)]
    interval: Duration,
    /// The container's id
    id: String,
}

pub fn events(invocation: &Invocation<'_>) -> Result<u8, VerbError> {
    const LONGEST_SLEEP: Duration = Duration::from_millis(200);
    let Events {
        stats,
        interval,
        id,
    } = invocation.parse()?;
    let container = invocation.runtime()?.container(&id)?;
    let (cgroup, has_stopped) = (container.cgroup(), || {
        container
            .state()
            .map(|state| state.status == Status::Stopped)
    });
    if has_stopped()? {
        return Err(refusal(format_args!(
            "cannot report on {id}: container not running"
        )));
    }
    if cgroup.is_empty() {
        return Err(refusal(format_args!(
            "cannot report on {id}: it has no cgroup of its own"
        )));
    }
    // The properties are in runc's order, which scripts match on. An id needs no quoting.
    let print = |kind: &str, rest: &str| {
        message::print(format!("{{\"type\":\"{kind}\",\"id\":\"{id}\"{rest}}}\n"))
    };
    let print_usage = || {
        Ok(print(
            "stats",
            &format!(",\"data\":{}", json!(cgroup.stats()?)),
        ))
    };
    if stats {
        return print_usage();
    }
    let (mut watch, mut last) = (cgroup.watch_oom()?, None::<Instant>);
    let (mut status, mut is_last_round) = (0, false);
    while status == 0 && !is_last_round {
        // Check for OOM kills once more after the container has stopped, since one may be the
        // cause.
        is_last_round = has_stopped()?;
        if !is_last_round && last.is_none_or(|last| last.elapsed() >= interval) {
            (last, status) = (Some(Instant::now()), print_usage()?);
        }
        let pause = last
            .map_or(interval, |last| interval.saturating_sub(last.elapsed()))
            .min(if is_last_round {
                Duration::ZERO
            } else {
                LONGEST_SLEEP
            });
        match &mut watch {
            Some(watch) => {
                if watch.wait(pause)? {
                    status = print("oom", "");
                }
            }
            None => std::thread::sleep(pause),
        }
    }
    Ok(status)
}
