//! Durations as people write them: `90s`, `10m`, `1h30m`, or a number of seconds.

use std::time::Duration;

use jiff::SignedDuration;
use serde::{Deserialize, Deserializer, de};

use crate::objects::Text;

/// Longer than anything runs, and short enough that no sum of times overflows.
pub(crate) const LONGEST: Duration = Duration::from_secs(100 * 366 * 24 * 3600);

/// Reads a duration.
pub fn parse(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let spelled = || Duration::try_from(text.parse::<SignedDuration>().ok()?).ok();
    let duration = text.parse().map(Duration::from_secs).ok().or_else(spelled);
    duration.filter(|duration| *duration <= LONGEST).ok_or_else(|| {
        format!("{text:?} is not a duration of up to 100 years, such as 90s, 10m or 1h30m")
    })
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    parse(&Text::deserialize(from)?).map_err(de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_spellings_and_refuses_the_rest() {
        for (text, seconds) in [("90s", 90), ("10m", 600), ("1h30m", 5400), ("45", 45), ("0s", 0)] {
            assert_eq!(parse(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        for text in ["", "soon", "-5s", "99999999999999"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
