//! Sets of CPU numbers, in the kernel's two notations.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A bound on CPU numbers, several times the most that a kernel can be built for.
const MOST_CPUS: u32 = 1 << 16;

/// A set of CPU numbers. It reads and prints as a list such as `0-3,8`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CpuSet(pub BTreeSet<u32>);

impl CpuSet {
    /// Reads hexadecimal groups of 32 bits, the highest first.
    pub fn from_mask(text: &str) -> Result<Self, String> {
        let mut cpus = BTreeSet::new();
        for (group, first) in text.rsplit(',').zip((0..).step_by(32)) {
            let bits = u32::from_str_radix(group, 16).ok().filter(|_| first < MOST_CPUS);
            let bits = bits.ok_or_else(|| format!("{} is not a CPU mask", quoted(text)))?;
            cpus.extend((0..32).filter(|bit| bits >> bit & 1 == 1).map(|bit| first + bit));
        }
        Ok(Self(cpus))
    }
}

fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(40)])
}

impl FromStr for CpuSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last): (u32, u32) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (first <= last && last < MOST_CPUS).then_some(first..=last)
        };
        let ranges: Option<Vec<_>> = text.trim().split_terminator(',').map(range).collect();
        let ranges = ranges.filter(|all| {
            all.iter().map(|range| range.size_hint().0).sum::<usize>() <= MOST_CPUS as usize
        });
        let ranges = ranges
            .ok_or_else(|| format!("{} is not a list of CPUs such as 0-3,8", quoted(text)))?;
        Ok(ranges.into_iter().flatten().collect())
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        Self(cpus.into_iter().collect())
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<u32> = self.0.iter().copied().collect();
        let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

impl Serialize for CpuSet {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for CpuSet {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = Option::<String>::deserialize(from)?;
        text.unwrap_or_default().parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_notations_read_and_nonsense_does_not() {
        assert_eq!(CpuSet::from_mask("00000001,0000010f").unwrap().to_string(), "0-3,8,32");
        for list in ["", "7", "0-3,8,32"] {
            assert_eq!(list.parse::<CpuSet>().unwrap().to_string(), list);
        }
        assert_eq!(" 0 - 1, 4\n".parse::<CpuSet>().unwrap().to_string(), "0-1,4");
        for list in ["3-1", "0-4294967295", "a", "1,,2", "-1"] {
            assert!(list.parse::<CpuSet>().is_err(), "{list}");
        }
        assert!(CpuSet::from_mask("").is_err() && CpuSet::from_mask("0,xyz").is_err());
    }
}
