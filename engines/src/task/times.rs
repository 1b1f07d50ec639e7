//! When a schedule is due, in the syntax of a CronJob's.
//!
//! croner finds the times, but its own dialect differs: it has a day 7, for one, which steps reach.
//! So it is given each field as a plain list of numbers.

use std::collections::BTreeSet;
use std::time::Duration;

use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::units;

#[derive(Clone, Debug)]
pub enum Times {
    Cron(Box<Cron>),
    Every(Duration),
}

/// What it is called, its first and last value, and the values' names from the first on.
struct Field(&'static str, usize, usize, &'static str);

const FIELDS: [Field; 5] = [
    Field("minute", 0, 59, ""),
    Field("hour", 0, 23, ""),
    Field("day of the month", 1, 31, ""),
    Field(
        "month",
        1,
        12,
        "jan feb mar apr may jun jul aug sep oct nov dec",
    ),
    Field("day of the week", 0, 6, "sun mon tue wed thu fri sat"),
];

impl Field {
    /// `text` as a list of numbers, or as a star if any of its parts is one. In a day's field, that
    /// leaves the choice of days to the other.
    fn spelled_out(&self, text: &str) -> Option<String> {
        let &Self(_, least, most, names) = self;
        let number = |word: &str| {
            let named = (names.split_whitespace()).position(|name| name.eq_ignore_ascii_case(word));
            let number = named.map(|index| least + index).or(word.parse().ok());
            number.filter(|number| (least..=most).contains(number))
        };
        let (mut values, mut has_star) = (BTreeSet::new(), false);
        for part in text.split(',').filter(|part| !part.is_empty()) {
            let (range, step) = match part.split_once('/') {
                Some((range, step)) => (range, Some(step.parse().ok().filter(|&step| step > 0)?)),
                None => (part, None),
            };
            let is_star = matches!(range, "*" | "?");
            let (first, last) = match range.split_once('-') {
                _ if is_star => (least, most),
                Some((first, last)) => (number(first)?, number(last)?),
                None if step.is_some() => (number(range)?, most),
                None => (number(range)?, number(range)?),
            };
            if first > last {
                return None;
            }
            has_star |= is_star && step.is_none_or(|step| step == 1);
            values.extend((first..=last).step_by(step.unwrap_or(1)));
        }
        let list: Vec<String> = values.iter().map(usize::to_string).collect();
        (!list.is_empty()).then(|| if has_star { "*".into() } else { list.join(",") })
    }
}

impl Times {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if let Some(interval) = text.strip_prefix("@every ") {
            let interval = units::duration(interval)
                .ok_or("write a Go duration after @every, such as 1h30m")?;
            return Ok(Self::Every(Duration::from_secs(interval.as_secs().max(1))));
        }
        let text = match text {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            _ if text.contains("TZ=") => return Err("put the time zone in spec.timeZone".into()),
            _ => text,
        };
        let words: Vec<&str> = text.split_whitespace().collect();
        if words.len() != FIELDS.len() {
            return Err("write minute, hour, day of month, month and day of week, as in '0 3 * * *', or @hourly, @daily, @weekly, @monthly or @yearly".into());
        }
        let fields = FIELDS.iter().zip(words).map(|(field, word)| {
            let Field(name, least, most, _) = field;
            field.spelled_out(word).ok_or_else(|| {
                format!("for the {name}, write *, a value from {least} to {most}, a rising range, any of these with /STEP, or a list")
            })
        });
        let pattern = fields.collect::<Result<Vec<_>, _>>()?.join(" ");
        let cron = pattern.parse::<Cron>().map_err(|error| error.to_string())?;
        let times = Self::Cron(Box::new(cron));
        match times.after(Timestamp::UNIX_EPOCH, TimeZone::UTC) {
            Some(_) => Ok(times),
            None => Err("that day never comes".into()),
        }
    }

    pub(crate) fn after(&self, time: Timestamp, zone: TimeZone) -> Option<Timestamp> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fixed_time_that_a_clock_change_repeats_is_due_once() {
        let new_york = TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap();
        // From 05:00 to 07:00, New York's clocks show the hour after 01:00 twice.
        for (text, now, expected) in [
            ("30 1 * * *", "07T05:10", "07T05:30"),
            ("30 1 * * *", "07T05:30", "08T06:30"),
            ("30 1 * * *", "07T06:10", "08T06:30"),
            ("*/30 * * * *", "07T05:30", "07T06:00"),
            ("*/30 * * * *", "07T06:10", "07T06:30"),
        ] {
            let at = |time| format!("2027-11-{time}:00Z").parse().unwrap();
            let next = Times::parse(text).unwrap().after(at(now), new_york.clone());
            assert_eq!(next, Some(at(expected)), "{text} at {now}");
        }
    }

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
            ("0 9 * * 1/2", "2027-03-12T14:00:00Z"),
            ("0 0 * * 5/2", "2027-03-19T04:00:00Z"),
            ("0 9 *,1 * MON", "2027-03-15T13:00:00Z"),
            ("0 9 1-31 * MON", "2027-03-12T14:00:00Z"),
            ("0 9 */2 * MON", "2027-03-13T14:00:00Z"),
            ("?/90 +09 * * *", "2027-03-12T14:00:00Z"),
            ("@weekly", "2027-03-14T05:00:00Z"),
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
            "0 0 * * 7",
            "0 0 * * mon-sun",
            "0 22-2 * * *",
            "/5 * * * *",
            "*/0 * * * *",
            "0 0 * mon *",
            "@DAILY",
            "@reboot",
            "@every day",
            "TZ=UTC * * * * *",
        ] {
            assert!(Times::parse(text).is_err(), "{text}");
        }
    }
}
