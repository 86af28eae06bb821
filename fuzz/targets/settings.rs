//! No policy, weight or duration in an annotation causes a panic.

#![no_main]

use stowage_api::duration;
use stowage_api::translate::policy;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = (policy::node_policy(text), policy::weights(text), duration::parse(text));
    assert!(policy::device_policy(text).map_or(true, |policy| !policy.keys.is_empty()));
});
