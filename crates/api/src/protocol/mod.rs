//! The annotation formats that HAMi's device plugins read and write.

pub mod agent;
pub mod cpus;
pub mod koordinator;
pub mod partitions;
pub mod queue;
pub mod record;
pub mod register;
pub mod reservation;
pub mod usage;
pub mod usage_record;

/// A boolean as Go reads one.
pub fn boolean(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

/// The entries of a comma-separated list, trimmed and without blanks.
pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

/// Go's writers leave out such values.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A number that HAMi could have written: 31 bits, and not negative.
fn number(field: &str, text: &str) -> Result<u32, String> {
    let parsed = text.parse::<i32>().ok().and_then(|number| u32::try_from(number).ok());
    parsed.ok_or_else(|| format!("{field} {text:?} is not a number from 0 to {}", i32::MAX))
}
