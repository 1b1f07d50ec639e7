//! The limits as unit properties.

use super::wire::Value;
use crate::cgroup::limits::{MOST_CPUS, listed_units};
use crate::cgroup::settings::Setting;

const INFINITY: u64 = u64::MAX;
const DEFAULT_PERIOD: u64 = 100_000;

/// The properties that match `settings`. A value that does not parse is left to the kernel,
/// which refuses it when the file is written.
pub(super) fn of_limits(settings: &[Setting]) -> Vec<Value> {
    let mut properties = Vec::new();
    let mut add = |name: &str, value: Option<Value>| {
        properties.extend(value.map(|value| Value::entry(name, value)));
    };
    let (mut quota, mut period) = (None, None);
    for setting in settings {
        // systemd knows `io.weight`, and derives BFQ's weight from it.
        let (file, text) = (setting.fallback.as_ref())
            .map_or((&setting.file, &setting.value), |(file, value)| {
                (file, value)
            });
        let mut words = text.split_whitespace();
        let first = words.next().unwrap_or_default();
        let scalar = number(first).map(Value::U64);
        match file.as_str() {
            "memory.max" | "memory.limit_in_bytes" => add("MemoryMax", scalar),
            "memory.swap.max" => add("MemorySwapMax", scalar),
            "memory.high" => add("MemoryHigh", scalar),
            "memory.low" => add("MemoryLow", scalar),
            "memory.min" => add("MemoryMin", scalar),
            "pids.max" => add(
                "TasksMax",
                number(first).map(|most| Value::U64(most.max(1))),
            ),
            "cpu.weight" => add("CPUWeight", scalar),
            "cpu.shares" => {
                let shares = number(first).map(|shares| shares.clamp(2, 262_144));
                add("CPUShares", shares.map(Value::U64));
            }
            "cpu.idle" if first == "1" => add("CPUWeight", Some(Value::U64(1))),
            "cpu.max" => (quota, period) = (number(first), words.next().and_then(number)),
            "cpu.cfs_quota_us" => quota = number(first),
            "cpu.cfs_period_us" => period = number(first),
            "cpuset.cpus" => add("AllowedCPUs", Some(bit_mask(text))),
            "cpuset.mems" => add("AllowedMemoryNodes", Some(bit_mask(text))),
            "blkio.weight" => add("BlockIOWeight", scalar),
            "io.weight" => match words.next() {
                None => add("IOWeight", scalar),
                Some(weight) if first == "default" => {
                    add("IOWeight", number(weight).map(Value::U64))
                }
                Some(weight) => add("IODeviceWeight", for_device(first, weight)),
            },
            "io.max" => {
                for (key, rate) in words.filter_map(|word| word.split_once('=')) {
                    let name = match key {
                        "rbps" => "IOReadBandwidthMax",
                        "wbps" => "IOWriteBandwidthMax",
                        "riops" => "IOReadIOPSMax",
                        "wiops" => "IOWriteIOPSMax",
                        _ => continue,
                    };
                    add(name, for_device(first, rate));
                }
            }
            _ => {}
        }
    }
    add("CPUQuotaPeriodUSec", period.map(Value::U64));
    let per_second = quota.map(|quota| quota_per_second(quota, period.unwrap_or(DEFAULT_PERIOD)));
    add("CPUQuotaPerSecUSec", per_second.map(Value::U64));
    properties
}

/// The same for a unit that exists. The kernel resets the weight of a cgroup that stops being idle.
pub(super) fn of_update(settings: &[Setting], was_idle: bool) -> Vec<Value> {
    let wakes = |setting: &Setting| setting.file == "cpu.idle" && setting.value.trim() == "0";
    // To systemd this weight is "unset". It goes first, so that a new one wins.
    let reset = (was_idle && settings.iter().any(wakes))
        .then(|| Value::entry("CPUWeight", Value::U64(INFINITY)));
    reset.into_iter().chain(of_limits(settings)).collect()
}

/// Rounded up to whole percent, which is all that systemd keeps across a reload.
fn quota_per_second(quota: u64, period: u64) -> u64 {
    let percent = quota.checked_mul(100).map(|q| q.div_ceil(period.max(1)));
    (percent.and_then(|percent| percent.checked_mul(10_000))).unwrap_or(INFINITY)
}

/// A number as control files take it.
fn number(text: &str) -> Option<u64> {
    if text == "max" || text.starts_with('-') {
        return Some(INFINITY);
    }
    let digits = text.trim_end_matches(char::is_alphabetic);
    let suffix = &text[digits.len()..];
    let units = ["", "k", "m", "g", "t"];
    let power = units
        .iter()
        .position(|unit| suffix.eq_ignore_ascii_case(unit))?;
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

fn for_device(numbers: &str, value: &str) -> Option<Value> {
    let device = Value::Text(format!("/dev/block/{numbers}"));
    let entry = Value::Struct(vec![device, Value::U64(number(value)?)]);
    Some(Value::Array("(st)", vec![entry]))
}

/// `0-2,9` as bytes, lowest bit first. Any other text gives none, which lifts the unit's old list.
fn bit_mask(list: &str) -> Value {
    let units = listed_units(list, MOST_CPUS).unwrap_or_default();
    let mut bytes = vec![0; units.last().map_or(0, |last| last / 8 + 1)];
    for unit in units {
        bytes[unit / 8] |= 1 << (unit % 8);
    }
    Value::Array("y", bytes.into_iter().map(Value::Byte).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cgroup::{Limits, Version, settings::translate};

    #[test]
    fn numbers_are_converted() {
        assert_eq!(quota_per_second(50_000, 100_000), 500_000);
        assert_eq!(quota_per_second(1001, 100_000), 20_000);
        assert_eq!(quota_per_second(INFINITY, 100_000), INFINITY);
        assert_eq!(number("3M"), Some(3 << 20));
        let mask = Value::Array("y", vec![Value::Byte(0b111), Value::Byte(0b10)]);
        assert_eq!(bit_mask("0-2,9"), mask);
    }

    #[test]
    fn an_update_lifts_what_the_unit_had() {
        let update = |limits: &Limits, was_idle| {
            of_update(&translate(limits, Version::V2).unwrap(), was_idle)
        };
        let weight = |weight| Value::entry("CPUWeight", Value::U64(weight));
        let mut limits = Limits::default();
        assert_eq!(update(&limits, true), []);
        limits.cpu.idle = Some(0);
        assert_eq!(update(&limits, true), [weight(INFINITY)]);
        assert_eq!(update(&limits, false), []);
        limits.cpu.shares = Some(512);
        assert_eq!(update(&limits, true).last(), Some(&weight(59)));

        limits.unified = [("cpuset.cpus".into(), String::new())].into();
        let all = Value::entry("AllowedCPUs", Value::Array("y", Vec::new()));
        assert_eq!(update(&limits, false).last(), Some(&all));
    }
}
