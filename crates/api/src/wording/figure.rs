//! Numbers for people to read.

use std::fmt;

use stowage_core::model::Amount;

use crate::quantity;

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
