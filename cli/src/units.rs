//! Numbers for people, and times from them.

use std::ops::RangeInclusive;
use std::time::Duration;

/// Three digits, and the first prefix that they fit.
fn scaled(mut number: f64, step: f64, prefixes: &[&str]) -> String {
    let mut at = 0;
    while number >= 999.5 && at + 1 < prefixes.len() {
        (number, at) = (number / step, at + 1);
    }
    let digits = if at == 0 || number >= 99.95 {
        0
    } else if number >= 9.995 {
        1
    } else {
        2
    };
    format!("{number:.digits$}{}", prefixes[at])
}

pub fn count(number: f64) -> String {
    scaled(number, 1000.0, &["", "k", "M", "G", "T"])
}

pub fn bytes(bytes: f64) -> String {
    scaled(bytes, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"])
}

pub fn bandwidth(bytes: f64) -> String {
    scaled(bytes, 1000.0, &[" B/s", " kB/s", " MB/s", " GB/s", " TB/s"])
}

pub fn time(seconds: f64) -> String {
    scaled(seconds * 1e9, 1000.0, &[" ns", " µs", " ms", " s"])
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// As in `30s`, `1m30s` or `1.5s`. A bare number is seconds.
pub fn duration(text: &str, allowed: RangeInclusive<u64>) -> Result<Duration, String> {
    let text = text.trim();
    let parsed =
        humantime::parse_duration(text).or_else(|_| humantime::parse_duration(&format!("{text}s")));
    let [least, most] = [*allowed.start(), *allowed.end()].map(Duration::from_secs);
    parsed.ok().filter(|it| (least..=most).contains(it)).ok_or_else(|| {
        let [least, most] = [least, most].map(humantime::format_duration);
        format!("give a time from {least} to {most}, such as 5s")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_has_three_digits_on_either_side_of_a_prefix() {
        assert_eq!(
            [0.0, 999.4, 999.6, 9_996.0, 99_960.0].map(count),
            ["0", "999", "1.00k", "10.0k", "100k"]
        );
        assert_eq!(
            [bytes(31_457_280.0), bandwidth(4.2e9), time(0.0031), time(90.0)],
            ["30.0 MiB", "4.20 GB/s", "3.10 ms", "90.0 s"]
        );
    }

    #[test]
    fn a_time_is_taken_as_people_type_it() {
        for text in ["90", " 90s ", "1m30s", "1.5m", "90 sec"] {
            assert_eq!(duration(text, 1..=600), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in ["", "0", "-5s", "11m", "soon", "999999999999999999999h"] {
            assert_eq!(
                duration(text, 1..=600).unwrap_err(),
                "give a time from 1s to 10m, such as 5s"
            );
        }
    }
}
