//! Test cases for the parts of Stowage that speak HAMi's protocol.
//!
//! Those in `cases.yaml` always run. The reference data has more, as a second check.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;
use stowage_skip::optional_reference_data;

/// The cases of one kind. Each has an `id`, a `note`, an `input` and what is `expected`.
///
/// # Panics
///
/// If `cases.yaml` has none of that kind, so that no test passes by checking nothing.
pub fn cases(kind: &str) -> Vec<Value> {
    let mut cases = own_cases().remove(kind).unwrap_or_default();
    assert!(!cases.is_empty(), "cases.yaml has no case of the kind {kind}");
    for (number, case) in (1..).zip(&mut cases) {
        case["id"] = format!("own-{kind}-{number}").into();
    }
    cases.extend(reference_cases().into_iter().filter(|case| case["kind"] == kind));
    cases
}

/// The kind of every case, with repeats.
pub fn kinds() -> Vec<String> {
    let kind = |case: Value| case["kind"].as_str().expect("a case has a kind").to_owned();
    own_cases().into_keys().chain(reference_cases().into_iter().map(kind)).collect()
}

fn own_cases() -> BTreeMap<String, Vec<Value>> {
    let mut cases: BTreeMap<String, Vec<Value>> =
        serde_saphyr::from_str(include_str!("cases.yaml")).expect("cases.yaml is valid");
    cases.remove("anchors");
    cases
}

fn reference_cases() -> Vec<Value> {
    let Some(path) = optional_reference_data("hami/vectors.json") else { return Vec::new() };
    let bytes = fs::read(path).expect("the reference data has HAMi's vectors");
    let mut file: Value = serde_json::from_slice(&bytes).expect("the vectors are JSON");
    serde_json::from_value(file["vectors"].take()).expect("the vectors are a list")
}
