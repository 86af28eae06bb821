//! HAMi's files, which are kept outside the repository.

use stowage_skip::optional_reference_data;

/// The text of one, if the reference data is at hand.
pub fn read(name: &str) -> Option<String> {
    Some(std::fs::read_to_string(optional_reference_data("hami")?.join(name)).unwrap())
}
