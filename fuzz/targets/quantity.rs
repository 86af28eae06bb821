//! A quantity is never negative, agrees with a float where one can be had, and reads back.

#![no_main]

use stowage_api::quantity::{Quantity, amount, format};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(quantity) = Quantity::parse(text) else { return };
    assert!(quantity.millis >= 0);
    if let Some(float) = text.trim().parse::<f64>().ok().filter(|float| *float < 1e12) {
        assert!((quantity.millis as f64 - float * 1000.0).abs() <= 1.5);
    }
    for resource in ["cpu", "memory", "example.com/widget"] {
        let read = amount(resource, text).unwrap();
        assert_eq!(amount(resource, &format(resource, read)), Ok(read));
    }
});
