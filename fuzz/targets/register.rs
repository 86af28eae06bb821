//! A list of cards that is accepted has ids that a record can name, each once.

#![no_main]

use std::collections::BTreeSet;

use stowage_api::protocol::record::{self, Entry};
use stowage_api::protocol::register;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(cards) = register::decode(text) else { return };
    assert_eq!(cards.iter().map(|card| &card.id).collect::<BTreeSet<_>>().len(), cards.len());
    for card in &cards {
        let slot = vec![Entry { id: &card.id, word: "X", memory: 1, cores: 0 }];
        let written = record::encode(std::slice::from_ref(&slot));
        assert_eq!(record::decode(&written).unwrap()[0], slot);
    }
});
