//! What a container may use. The agent writes it, and the container can only read it.
//!
//! ```text
//! stowage-limits 1
//! policy default
//! card GPU-3f1c7a20-9b5e-41d7-a6c2-70e4d1b89f35 8192 30
//! ```

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::str::FromStr;

use crate::MAX_CARDS;

/// A larger file is not read as a limits file.
pub const MAX_BYTES: usize = 16 << 10;

/// A container's slices, in the order that the state file follows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// When the limits on compute time are enforced.
    pub policy: Policy,
    /// One slice for each card.
    pub slices: Vec<Slice>,
}

/// A part of one card.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    /// The card's UUID, as NVML writes it.
    pub card: String,
    /// The most memory that the container's processes may hold together.
    pub mib: u64,
    /// Their share of the card's time, in percent. With 0, or 100 and above, they have no limit.
    pub percent: u32,
}

/// When a limit on compute time is enforced. The names are those of HAMi's
/// `GPU_CORE_UTILIZATION_POLICY`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    /// The limit is enforced only while another container uses the card too.
    #[default]
    Default,
    /// The limit is enforced even on an otherwise idle card.
    Force,
    /// The limit is not enforced.
    Disable,
}

impl Policy {
    /// The variable that names a policy in a container's environment.
    pub const VARIABLE: &str = "GPU_CORE_UTILIZATION_POLICY";

    /// The policy of this name, in either case.
    pub fn named(name: &str) -> Option<Self> {
        [Self::Default, Self::Force, Self::Disable]
            .into_iter()
            .find(|policy| policy.name().eq_ignore_ascii_case(name.trim()))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Force => "force",
            Self::Disable => "disable",
        }
    }
}

/// Why a text is not a valid limits file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The first line is missing, or names another version.
    Version,
    /// The line of this number is malformed.
    Line(usize),
    /// There are no cards, or too many.
    CardCount,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version => write!(f, "it does not start with \"stowage-limits 1\""),
            Self::Line(number) => write!(
                f,
                "line {number} is neither \"policy default|force|disable\" nor \
                 \"card UUID MIB PERCENT\" for a new card"
            ),
            Self::CardCount => write!(f, "it must name 1 to {MAX_CARDS} cards"),
        }
    }
}

impl core::error::Error for Error {}

impl FromStr for Limits {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut lines = (1..)
            .zip(text.trim_start_matches('\u{feff}').lines())
            .map(|(number, line)| (number, line.split_whitespace().collect::<Vec<_>>()))
            .filter(|(_, words)| !words.is_empty());
        if lines.next().is_none_or(|(_, words)| words != ["stowage-limits", "1"]) {
            return Err(Error::Version);
        }
        let mut limits = Self { policy: Policy::Default, slices: Vec::new() };
        for (number, words) in lines {
            limits.take_line(&words).ok_or(Error::Line(number))?;
        }
        (1..=MAX_CARDS).contains(&limits.slices.len()).then_some(limits).ok_or(Error::CardCount)
    }
}

impl Limits {
    /// The index of a card in `slices`.
    pub fn position(&self, card: &str) -> Option<usize> {
        self.slices.iter().position(|slice| slice.card.eq_ignore_ascii_case(card))
    }

    fn take_line(&mut self, words: &[&str]) -> Option<()> {
        match *words {
            ["policy", name] => self.policy = Policy::named(name)?,
            ["card", card, mib, percent] if self.position(card).is_none() => {
                let (mib, percent) = (mib.parse().ok()?, percent.parse().ok()?);
                self.slices.push(Slice { card: card.into(), mib, percent });
            }
            _ => return None,
        }
        Some(())
    }
}

impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "stowage-limits 1\npolicy {}", self.policy.name())?;
        self.slices
            .iter()
            .try_for_each(|Slice { card, mib, percent }| writeln!(f, "card {card} {mib} {percent}"))
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;
    use alloc::{format, vec};

    use super::*;

    const VERSION_1: &str = "stowage-limits 1\npolicy force\ncard GPU-a 8192 30\n";

    #[test]
    fn version_1_is_read_and_written_as_ever() {
        let slices = vec![Slice { card: "GPU-a".into(), mib: 8192, percent: 30 }];
        let limits = Limits { policy: Policy::Force, slices };
        assert_eq!(limits.to_string(), VERSION_1);
        assert_eq!(VERSION_1.parse(), Ok(limits));
    }

    #[test]
    fn an_editor_s_habits_change_nothing() {
        let typed = "\u{feff}\r\nstowage-limits 1\r\n\r\npolicy FORCE\r\n card\tGPU-a  8192 30";
        assert_eq!(typed.parse::<Limits>(), VERSION_1.parse());
    }

    #[test]
    fn a_doubtful_file_is_refused_with_its_cause() {
        let many: String = (0..17).map(|card| format!("card GPU-{card} 1 0\n")).collect();
        for (text, error) in [
            ("", Error::Version),
            ("stowage-limits 2\ncard GPU-a 1 0", Error::Version),
            ("stowage-limits 1\n", Error::CardCount),
            (&format!("stowage-limits 1\n{many}"), Error::CardCount),
            ("stowage-limits 1\ncard GPU-a 8Gi 0", Error::Line(2)),
            ("stowage-limits 1\ncard GPU-a -1 0", Error::Line(2)),
            ("stowage-limits 1\ncard GPU-a 1 0\ncard gpu-A 2 0", Error::Line(3)),
            ("stowage-limits 1\n\npolicy sometimes", Error::Line(3)),
        ] {
            assert_eq!(text.parse::<Limits>(), Err(error), "{text}");
        }
    }
}
