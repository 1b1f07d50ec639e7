//! Whole processes, timed side by side with the real peers. See docs/benchmarks.md.

mod bwrap;
mod git;
mod image;
mod measure;
mod network;
#[allow(dead_code)]
#[path = "../tests/standalone/network_lab.rs"]
mod network_lab;
mod oci;
mod orka;
mod peers;
mod scale;
mod secrets;
mod snapshot;
mod standalone;
mod steady;
#[allow(dead_code, unused_imports)]
#[path = "../tests/support/mod.rs"]
mod support;
mod task;
mod watch;
mod workloads;

use std::process::ExitCode;

fn main() -> ExitCode {
    measure::serve_as_memory_gauge();
    let cases = [
        standalone::cases(),
        scale::cases(),
        git::cases(),
        snapshot::cases(),
        steady::cases(),
        watch::cases(),
        task::cases(),
        bwrap::cases(),
        image::cases(),
        network::cases(),
        secrets::cases(),
        oci::cases(),
        orka::cases(),
    ];
    support::run(&cases.concat(), support::Mode::Benchmark)
}
