//! Reads dates as programs and spreadsheets write them.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

const TIMES: [&str; 5] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p", ""];
/// Dates that can be read in one way only.
const DATES: [&str; 6] = ["%d.%m.%y", "%d.%m.%Y", "%d-%b-%y", "%d-%b-%Y", "%d %b %Y", "%b %d, %Y"];

/// Seconds since 1970, if the month comes first and if the day does. A time without a zone is taken as UTC,
/// since only the differences matter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Readings(pub [Option<i64>; 2]);

impl Readings {
    pub fn certain(seconds: i64) -> Self {
        Self([Some(seconds); 2])
    }

    /// `None` if it is no date at all.
    pub fn of(text: &str) -> Option<Self> {
        let starts_with_year = text.bytes().take_while(u8::is_ascii_digit).count() == 4;
        let exact = || {
            text.parse::<Timestamp>()
                .ok()
                .map(Timestamp::as_second)
                .or_else(|| seconds(text.parse().ok()?))
        };
        let certain = match starts_with_year {
            true => exact().or_else(|| spelled(text, &["%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d"])),
            false => spelled(text, &DATES),
        };
        let either = || {
            let formats =
                [["%m/%d/%y", "%m/%d/%Y", "%m-%d-%Y"], ["%d/%m/%y", "%d/%m/%Y", "%d-%m-%Y"]];
            Some(Self(formats.map(|dates| spelled(text, &dates)))).filter(|own| own.0 != [None; 2])
        };
        certain.map(Self::certain).or_else(either)
    }
}

fn seconds(time: DateTime) -> Option<i64> {
    TimeZone::UTC.to_timestamp(time).ok().map(Timestamp::as_second)
}

fn spelled(text: &str, dates: &[&str]) -> Option<i64> {
    let formats = dates.iter().flat_map(|date| TIMES.map(|time| format!("{date} {time}")));
    formats
        .into_iter()
        .find_map(|format| seconds(DateTime::strptime(format.trim_end(), text).ok()?))
}

/// The one way in which all the dates of a file can be read.
pub(super) fn resolve(all: &[Readings]) -> Result<Vec<i64>, &'static str> {
    match [0, 1].map(|way| all.iter().map(|own| own.0[way]).collect::<Option<Vec<i64>>>()) {
        [Some(one), Some(other)] if one != other => {
            Err("its dates could have the day or the month first: save them as 2017-09-04 10:30:00")
        }
        [Some(dates), _] | [_, Some(dates)] => Ok(dates),
        [None, None] => Err("some of its dates have the day first, and some the month"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_gives_the_same_time() {
        let expected = Readings::of("2017-09-24T15:30:00Z").unwrap();
        for text in [
            "2017-09-24 15:30:00",
            "2017-09-24T17:30:00+02:00",
            "2017/09/24 15:30",
            "24.09.2017 15:30:00",
            "24.09.17 15:30",
            "9/24/2017 3:30:00 PM",
            "9/24/17 15:30",
            "24/09/2017 15:30",
            "24-Sep-2017 15:30",
        ] {
            assert_eq!(resolve(&[Readings::of(text).expect(text)]), resolve(&[expected]), "{text}");
        }
        assert_eq!(Readings::of("yesterday"), None);
    }

    #[test]
    fn the_order_of_day_and_month_must_follow_from_the_file() {
        let read = |texts: &[&str]| {
            resolve(&Vec::from_iter(texts.iter().map(|text| Readings::of(text).unwrap())))
        };
        assert!(read(&["4/9/2017 10:30"]).unwrap_err().contains("day or the month first"));
        assert_eq!(read(&["4/9/2017", "24/9/2017"]), read(&["2017-09-04", "2017-09-24"]));
        assert!(read(&["9/24/2017", "24/9/2017"]).unwrap_err().contains("some the month"));
    }
}
