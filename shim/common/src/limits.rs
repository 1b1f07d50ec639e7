//! `--memory`, `--cpus` and `--pids`.

use clap::Args;
use orka_policy::Limits;

const PIDS: std::ops::Range<i64> = 1..4_000_000;

#[derive(Debug, Default, Args)]
pub struct LimitOptions {
    /// Limit memory and swap together: 512m, 1.5g
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<u64>,
    /// Limit CPU time to that of this many processors: 2, 0.5
    #[arg(long, value_name = "COUNT", value_parser = cpus)]
    cpus: Option<f64>,
    /// Limit the number of processes and threads
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(PIDS))]
    pids: Option<u32>,
}

impl From<LimitOptions> for Limits {
    fn from(LimitOptions { memory, cpus, pids }: LimitOptions) -> Self {
        Self { memory, cpus, pids }
    }
}

pub(crate) fn size(text: &str) -> Result<u64, &'static str> {
    bytes(text)
        .filter(|&bytes| bytes >= 1 << 20)
        .ok_or("give a size of at least 1m, such as 512m or 1.5g")
}

/// Units are powers of 1024, as for Docker.
pub fn bytes(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let power = match &text[number.len()..] {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(1),
        "m" | "mb" | "mib" => Some(2),
        "g" | "gb" | "gib" => Some(3),
        "t" | "tb" | "tib" => Some(4),
        _ => None,
    };
    let bytes = number.parse::<f64>().ok().zip(power);
    bytes
        .map(|(number, power)| number * 1024f64.powi(power))
        .filter(|bytes| (0.0..i64::MAX as f64).contains(bytes))
        .map(|bytes| bytes as u64)
}

pub(crate) fn cpus(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|cpus| (0.01..=100_000.0).contains(cpus))
        .ok_or("give a number of at least 0.01, such as 2 or 0.5")
}

pub(crate) fn pids(text: &str) -> Result<u32, &'static str> {
    text.parse()
        .ok()
        .filter(|&pids| PIDS.contains(&i64::from(pids)))
        .ok_or("give a whole number from 1 to 3999999")
}
