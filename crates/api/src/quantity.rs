//! Kubernetes quantities, in exact integers.

use stowage_core::model::Amount;

/// Kubernetes caps every quantity here.
const LARGEST_MILLIS: Amount = i64::MAX as Amount * 1000;
/// As many digits as can be kept: more than matter below that cap, or few enough to multiply by 2^60.
const SIGNIFICANT: Amount = 10i128.pow(30);
const SIGNIFICANT_IF_BINARY: Amount = 10i128.pow(19);

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [(&str, i64); 10] = [
    ("n", -9),
    ("u", -6),
    ("m", -3),
    ("", 0),
    ("k", 3),
    ("M", 6),
    ("G", 9),
    ("T", 12),
    ("P", 15),
    ("E", 18),
];

/// A quantity that is not negative, rounded up to thousandths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quantity {
    /// The value in thousandths.
    pub millis: Amount,
    /// Whether it was written with a suffix such as `k` or `Gi`.
    pub has_unit: bool,
}

/// Text that is not a usable quantity.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadQuantity {
    /// The text does not have the syntax of a quantity.
    #[error("{0:?} is not a quantity such as 2, 500m or 16Gi")]
    Form(String),
    /// It is below zero.
    #[error("{0} is negative")]
    Negative(String),
}

impl Quantity {
    /// Reads a quantity.
    pub fn parse(text: &str) -> Result<Self, BadQuantity> {
        let malformed = || BadQuantity::Form(text.to_owned());
        let trimmed = text.trim();
        let unsigned = trimmed.strip_prefix(['+', '-']).unwrap_or(trimmed);
        let digits = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, suffix) = unsigned.split_at(digits.unwrap_or(unsigned.len()));
        let binary = BINARY.iter().position(|unit| *unit == suffix);
        let significant = if binary.is_some() { SIGNIFICANT_IF_BINARY } else { SIGNIFICANT };
        let (mut value, mut exponent) = decimal(number, significant).ok_or_else(malformed)?;

        let mut has_unit = !suffix.is_empty();
        if let Some(power) = binary {
            value <<= 10 * (power + 1);
        } else if let Some((_, power)) = DECIMAL.iter().find(|(unit, _)| *unit == suffix) {
            exponent += power;
        } else {
            let power = suffix.strip_prefix(['e', 'E']).and_then(|power| power.parse::<i32>().ok());
            exponent += i64::from(power.ok_or_else(malformed)?);
            has_unit = false;
        }
        if value > 0 && trimmed.starts_with('-') {
            return Err(BadQuantity::Negative(trimmed.to_owned()));
        }
        let scale = |power: i64| 10i128.saturating_pow(power.clamp(0, 64) as u32);
        let (up, down) = (scale(exponent + 3), scale(-exponent - 3));
        let millis = ceil_div(value.saturating_mul(up), down).min(LARGEST_MILLIS);
        Ok(Self { millis, has_unit })
    }

    /// Whole units, rounded up.
    pub fn units(self) -> Amount {
        ceil_div(self.millis, 1000)
    }
}

/// The digits as an integer and a power of ten. Digits beyond those that matter round up.
fn decimal(number: &str, significant: Amount) -> Option<(Amount, i64)> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return None;
    }
    let (mut value, mut exponent, mut dropped) = (0, -(fraction.len() as i64), false);
    for digit in whole.bytes().chain(fraction.bytes()).map(|digit| Amount::from(digit - b'0')) {
        if value < significant {
            value = value * 10 + digit;
        } else {
            exponent += 1;
            dropped |= digit != 0;
        }
    }
    Some((value + Amount::from(dropped), exponent))
}

pub(crate) fn ceil_div(amount: Amount, divisor: Amount) -> Amount {
    amount / divisor + Amount::from(amount % divisor != 0)
}

/// The amount of a resource in the core's unit: millicores for CPU, otherwise whole units.
pub fn amount(resource: &str, text: &str) -> Result<Amount, BadQuantity> {
    let quantity = Quantity::parse(text)?;
    Ok(if resource == "cpu" { quantity.millis } else { quantity.units() })
}

/// An amount in the core's unit, as a quantity that reads back exactly.
pub fn format(resource: &str, amount: Amount) -> String {
    if resource == "cpu" {
        return if amount % 1000 == 0 { (amount / 1000).to_string() } else { format!("{amount}m") };
    }
    let divides = |power: &usize| amount != 0 && amount % (1 << (10 * (power + 1))) == 0;
    match (0..BINARY.len()).rfind(divides).filter(|_| is_bytes(resource)) {
        Some(power) => format!("{}{}", amount >> (10 * (power + 1)), BINARY[power]),
        None => amount.to_string(),
    }
}

/// Reads a quantity in thousandths, as CPUs are counted.
pub(crate) fn thousandths(text: &str) -> Result<Amount, BadQuantity> {
    amount("cpu", text)
}

/// Writes thousandths as a quantity, such as `2` or `250m`.
pub fn format_thousandths(thousandths: Amount) -> String {
    format("cpu", thousandths)
}

/// Whether Kubernetes measures the resource in bytes.
pub fn is_bytes(resource: &str) -> bool {
    matches!(resource, "memory" | "ephemeral-storage") || resource.starts_with("hugepages-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_form_exactly() {
        let rows = [
            ("0", 0),
            ("-0", 0),
            ("+2", 2000),
            ("500m", 500),
            (".5", 500),
            ("5.", 5000),
            ("1n", 1),
            ("3k", 3_000_000),
            ("1.5Ki", 1_536_000),
            ("16.0Gi", 17_179_869_184_000),
            ("12e3", 12_000_000),
            ("12E-2", 120),
            ("1E", 10i128.pow(21)),
            ("9007199254740993", 9_007_199_254_740_993_000),
            ("1.00000000000000000000000000001", 1001),
            ("1024819105091086001001m", 1_024_819_105_091_086_001_001),
            ("1e-2147483648", 1),
            ("0e2147483647", 0),
            ("1e2147483647", LARGEST_MILLIS),
            ("99999999999999999999999999999999999999999Ei", LARGEST_MILLIS),
        ];
        for (text, millis) in rows {
            assert_eq!(Quantity::parse(text).map(|quantity| quantity.millis), Ok(millis), "{text}");
        }
    }

    #[test]
    fn refuses_what_kubernetes_refuses() {
        for text in ["", ".", "Gi", "1.2.3", "1 Gi", "1GB", "1K", "1gi", "1e", "--1", "-1", "１"] {
            assert!(Quantity::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn what_is_written_reads_back() {
        for resource in ["cpu", "memory", "example.com/widget"] {
            for value in [0, 1, 999, 1000, 1024, 3 << 30, (3 << 30) + 1] {
                assert_eq!(amount(resource, &format(resource, value)), Ok(value));
            }
        }
    }
}
