//! Seeded choices, in the shapes that the generators need.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

pub struct Random(ChaCha8Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn percent(&mut self, chance: u32) -> bool {
        self.0.random_ratio(chance, 100)
    }

    /// Both ends are included.
    pub fn between(&mut self, low: u64, high: u64) -> u64 {
        self.0.random_range(low..=high)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.random_range(..choices.len())].clone()
    }

    /// One or two different choices.
    pub fn few<T: Clone + PartialEq>(&mut self, choices: &[T]) -> Vec<T> {
        let mut picked = vec![self.pick(choices), self.pick(choices)];
        picked.dedup();
        picked
    }

    /// A value, or else null, which the API server reads as absent.
    pub fn maybe<T: Into<Value>>(
        &mut self,
        chance: u32,
        make: impl FnOnce(&mut Self) -> T,
    ) -> Value {
        if self.percent(chance) { make(self).into() } else { Value::Null }
    }

    /// One of the texts, or else null.
    pub fn maybe_one(&mut self, chance: u32, choices: &[&str]) -> Value {
        self.maybe(chance, |random| random.pick(choices))
    }

    /// A list of one value, or now and then of two.
    pub fn list(&mut self, mut make: impl FnMut(&mut Self) -> Value) -> Value {
        let length = if self.percent(25) { 2 } else { 1 };
        (0..length).map(|_| make(self)).collect()
    }
}
