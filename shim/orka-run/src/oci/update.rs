//! The `update` verb, which changes a container's resource limits.

use std::path::PathBuf;

use clap::Parser;
use orka_oci::config::Resources;
use orka_runtime::cgroup::Limits;

use super::{Invocation, VerbError};

/// Change a container's limits. Those that are not given stay; -1 lifts one
#[derive(Debug, Parser)]
#[command(allow_negative_numbers = true)]
pub struct Update {
    /// Read linux.resources from this JSON file, or with - from standard input
    #[arg(short, long, value_name = "FILE")]
    resources: Option<PathBuf>,
    /// Memory, such as 512m
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<i64>,
    /// Memory to keep when the host runs short
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory_reservation: Option<i64>,
    /// Memory and swap together
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory_swap: Option<i64>,
    /// Processes and threads
    #[arg(long, value_name = "COUNT")]
    pids_limit: Option<i64>,
    /// The share of disk time, from 10 to 1000
    #[arg(long, value_name = "WEIGHT")]
    blkio_weight: Option<u16>,
    /// The share of CPU time; 1024 is the usual
    #[arg(long, value_name = "WEIGHT")]
    cpu_share: Option<u64>,
    /// The period that --cpu-quota applies to
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_period: Option<u64>,
    /// CPU time in each period
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_quota: Option<i64>,
    /// Unused quota that may be spent later
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_burst: Option<u64>,
    /// The period that --cpu-rt-runtime applies to
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_rt_period: Option<u64>,
    /// Real-time CPU time in each period
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_rt_runtime: Option<i64>,
    /// With 1, run only when the CPU is otherwise idle
    #[arg(long, value_name = "0|1")]
    cpu_idle: Option<i64>,
    /// The processors to use, such as 0-3,7
    #[arg(long, value_name = "LIST")]
    cpuset_cpus: Option<String>,
    /// The memory nodes to use
    #[arg(long, value_name = "LIST")]
    cpuset_mems: Option<String>,
    /// The container's id
    id: String,
}

fn size(text: &str) -> Result<i64, &'static str> {
    match text {
        "-1" => Ok(-1),
        _ => orka_cli_common::limits::bytes(text)
            .map(|bytes| bytes as i64)
            .ok_or("give a size such as 512m or 1.5g, or -1"),
    }
}

pub fn update(invocation: &Invocation<'_>) -> Result<u8, VerbError> {
    let options: Update = invocation.parse()?;
    let mut limits = match &options.resources {
        Some(path) => Resources::load(path, invocation.warn)?.limits()?,
        None => Limits::default(),
    };
    fn set<T>(limit: &mut Option<T>, option: Option<T>) {
        *limit = option.or(limit.take());
    }
    set(&mut limits.memory.limit, options.memory);
    set(&mut limits.memory.reservation, options.memory_reservation);
    set(&mut limits.memory.swap, options.memory_swap);
    set(&mut limits.pids, options.pids_limit);
    set(&mut limits.block_io.weight, options.blkio_weight);
    set(&mut limits.cpu.shares, options.cpu_share);
    set(&mut limits.cpu.period, options.cpu_period);
    set(&mut limits.cpu.quota, options.cpu_quota);
    set(&mut limits.cpu.burst, options.cpu_burst);
    set(&mut limits.cpu.realtime_period, options.cpu_rt_period);
    set(&mut limits.cpu.realtime_runtime, options.cpu_rt_runtime);
    set(&mut limits.cpu.idle, options.cpu_idle);
    set(&mut limits.cpu.cpus, options.cpuset_cpus);
    set(&mut limits.cpu.mems, options.cpuset_mems);
    invocation.runtime()?.locked(&options.id)?.update(limits)?;
    Ok(0)
}
