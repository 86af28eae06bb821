//! Numbers for people to read.

use std::fmt;

use jiff::Timestamp;
use stowage_core::model::{Amount, WallTime};

use crate::profile::Profile;
use crate::protocol::koordinator;
use crate::quantity;

/// How many items a list spells out.
const NAMED: usize = 3;

/// A whole number, shown with its thousands apart.
#[derive(Clone, Copy, Debug)]
pub struct Figure(pub Amount);

impl From<u32> for Figure {
    fn from(number: u32) -> Self {
        Self(number.into())
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 / 1000 {
            0 => self.0.fmt(f),
            thousands => write!(f, "{},{:03}", Self(thousands), (self.0 % 1000).abs()),
        }
    }
}

/// "1 node", "3 nodes".
pub fn counted(count: impl Into<Amount>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{} {noun}s", Figure(count)),
    }
}

/// An amount of a resource. Bytes that are no round figure are rounded down to MiB.
pub fn amount(resource: &str, amount: Amount) -> String {
    if quantity::is_bytes(resource) && amount >= 1 << 20 {
        quantity::format(resource, amount >> 20 << 20)
    } else if resource == "cpu" {
        quantity::format(resource, amount)
    } else {
        Figure(amount).to_string()
    }
}

/// An amount of a resource that a quota names, with its unit if it is a card's memory.
pub fn quota_amount(profiles: &[Profile], resource: &str, value: Amount) -> String {
    if let Some((_, name)) = resource.split_once(crate::keys::DEVICE_CLASS_QUOTA) {
        return super::capacity(name, value.saturating_mul(1000));
    }
    if crate::translate::quota_resource(profiles, resource).is_in_thousandths() || resource == "cpu"
    {
        return cards(value);
    }
    amount(resource, value) + if is_card_memory(profiles, resource) { " MiB" } else { "" }
}

fn is_card_memory(profiles: &[Profile], resource: &str) -> bool {
    let mut memories = profiles.iter().filter_map(|profile| profile.resources.memory.as_deref());
    let is_named = |memory: &str| {
        resource
            .strip_prefix(memory)
            .is_some_and(|model| model.is_empty() || model.starts_with('.'))
    };
    memories.any(is_named) || resource == koordinator::MEMORY
}

/// The one unit in which a table shows all amounts of a quota's resource.
pub struct QuotaUnit {
    /// Empty for a plain count.
    pub name: &'static str,
    size: Amount,
}

impl QuotaUnit {
    /// The unit for a resource that a quota names.
    pub fn of(profiles: &[Profile], resource: &str) -> Self {
        let (name, size) = match resource {
            "cpu" => ("CPUs", 1000),
            _ if crate::translate::quota_resource(profiles, resource).is_in_thousandths() => {
                ("cards", 1000)
            }
            _ if is_card_memory(profiles, resource) => ("GiB", 1 << 10),
            _ if quantity::is_bytes(resource) || resource.ends_with("/memory") => ("GiB", 1 << 30),
            _ => ("", 1),
        };
        Self { name, size }
    }

    /// An amount in this unit. GiB are rounded to a tenth, but never to zero.
    pub fn figure(&self, value: Amount) -> String {
        if self.name != "GiB" {
            return cards(value.saturating_mul(1000 / self.size));
        }
        let tenths = value.saturating_mul(10).saturating_add(self.size / 2) / self.size;
        cards(tenths.max(value.signum()).saturating_mul(100))
    }
}

/// Thousandths of a card, as `4` or `0.25`.
pub fn cards(thousandths: Amount) -> String {
    let (sign, size) = (if thousandths < 0 { "-" } else { "" }, thousandths.saturating_abs());
    let decimals = format!(".{:03}", size % 1000);
    format!("{sign}{}{}", Figure(size / 1000), decimals.trim_end_matches('0').trim_end_matches('.'))
}

/// A wall time, to the second at or after it.
pub fn time(at: WallTime) -> String {
    let second = at.saturating_add(999).div_euclid(1000);
    format!("{:.0}", Timestamp::from_second(second).unwrap_or(Timestamp::MAX))
}

/// "a", "a and b", "a, b, c and 7 more".
pub fn listed(items: impl IntoIterator<Item: fmt::Display>) -> String {
    let mut items = items.into_iter();
    let mut named: Vec<String> = items.by_ref().take(NAMED).map(|item| item.to_string()).collect();
    let more = items.count() as Amount;
    named.extend((more > 0).then(|| format!("{} more", Figure(more))));
    match named.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => named.concat(),
    }
}
