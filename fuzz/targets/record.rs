//! A record that is accepted means the same once it is written again.

#![no_main]

use stowage_api::protocol::record::{decode, encode};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(mut slots) = decode(text) else { return };
    let written = encode(&slots);
    slots.push(Vec::new());
    assert_eq!(decode(&written), Ok(slots));
});
