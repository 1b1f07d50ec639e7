//! When a scheduled Task is due, and starting it then.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::stop::Busy;
use super::{Stop, units};

#[derive(Clone, Debug)]
pub struct Schedule {
    pub text: String,
    pub times: Times,
    /// `None` is the machine's.
    pub zone: Option<TimeZone>,
    pub concurrency: Concurrency,
    pub suspend: bool,
}

/// What happens when a run is due and the last has not ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Concurrency {
    Allow,
    #[default]
    Forbid,
    Replace,
}

#[derive(Clone, Debug)]
pub enum Times {
    Cron(Box<Cron>),
    Every(Duration),
}

impl Times {
    /// The syntax of a CronJob's schedule.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if let Some(interval) = text.strip_prefix("@every ") {
            let interval = units::duration(interval)
                .ok_or("write a Go duration after @every, such as 1h30m")?;
            return Ok(Self::Every(Duration::from_secs(interval.as_secs().max(1))));
        }
        if text.contains("TZ=") {
            return Err("put the time zone in spec.timeZone".into());
        }
        // A day field that is a plain star leaves the choice of days to the other one.
        let fields = text.split_whitespace().map(|field| match field {
            "?" | "*/1" => "*",
            "@midnight" => "@daily",
            field => field,
        });
        let pattern = fields.collect::<Vec<_>>().join(" ");
        let mut names = pattern.split(|c: char| !c.is_ascii_alphabetic());
        let is_extension = |name: &str| !name.is_empty() && name.len() != 3;
        if !pattern.starts_with('@') && (pattern.contains(['#', '+']) || names.any(is_extension)) {
            return Err(
                "write numbers or three-letter names; Kubernetes has no L, W, # or +".into(),
            );
        }
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .sloppy_ranges(true);
        let cron = parser.build().parse(&pattern).map_err(|error| {
            format!(
                "{}; write minute, hour, day of month, month and day of week, as in '0 3 * * *'",
                error.to_string().trim_end_matches('.')
            )
        })?;
        let times = Self::Cron(Box::new(cron));
        match times.after(Timestamp::UNIX_EPOCH, TimeZone::UTC) {
            Some(_) => Ok(times),
            None => Err("that day never comes".into()),
        }
    }

    fn after(&self, time: Timestamp, zone: TimeZone) -> Option<Timestamp> {
        let time = Timestamp::from_second(time.as_second()).ok()?;
        match self {
            Self::Every(interval) => time.checked_add(*interval).ok(),
            Self::Cron(cron) => {
                let next = cron.find_next_occurrence(&time.to_zoned_datetime(zone), false);
                next.ok().map(|next| next.timestamp())
            }
        }
    }
}

impl Schedule {
    /// Calls `run` in a thread of its own whenever it is due, until a signal comes. Times that
    /// pass while the machine sleeps make one run.
    pub fn keep(&self, notify: impl Fn(&str), run: impl Fn(&Stop) + Sync) {
        let (zone, run) = (self.zone.clone().unwrap_or_else(TimeZone::system), &run);
        let _busy = Busy::begin();
        std::thread::scope(|scope| {
            let mut running: Vec<(Stop, std::thread::ScopedJoinHandle<'_, ()>)> = Vec::new();
            while let Some(due) = self.times.after(Timestamp::now(), zone.clone()) {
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
                if self.concurrency == Concurrency::Forbid && !running.is_empty() {
                    notify("skipping this run, because the last has not ended");
                    continue;
                }
                while let Some((stop, thread)) =
                    running.pop_if(|_| self.concurrency == Concurrency::Replace)
                {
                    stop.request();
                    let _ = thread.join();
                }
                let stop = Stop::default();
                running.push((stop.clone(), scope.spawn(move || run(&stop))));
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_those_of_a_cron_job() {
        // A Friday, two days before New York's clocks go forward.
        let now = "2027-03-12T12:00:00.5Z".parse().unwrap();
        let new_york = TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap();
        for (text, expected) in [
            ("* * * * *", "2027-03-12T12:01:00Z"),
            ("5/20 * * * ?", "2027-03-12T12:05:00Z"),
            ("0 9 * * mon", "2027-03-15T13:00:00Z"),
            ("0 9 20 * SAT", "2027-03-13T14:00:00Z"),
            ("0 9 */1 * 0", "2027-03-14T13:00:00Z"),
            ("0 0 1 jul *", "2027-07-01T04:00:00Z"),
            ("30 2 14 3 *", "2027-03-14T07:00:00Z"),
            ("@midnight", "2027-03-13T05:00:00Z"),
            ("@every 1m30.7s", "2027-03-12T12:01:30Z"),
        ] {
            let next = Times::parse(text).unwrap().after(now, new_york.clone());
            assert_eq!(next.unwrap().to_string(), expected, "{text}");
        }
        for text in [
            "",
            "* * * *",
            "* * * * * *",
            "60 * * * *",
            "0 0 L * *",
            "0 0 * * 1#2",
            "0 0 30 2 *",
            "@reboot",
            "@every day",
            "TZ=UTC * * * * *",
        ] {
            assert!(Times::parse(text).is_err(), "{text}");
        }
    }
}
