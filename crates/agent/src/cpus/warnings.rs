//! Logs a lasting problem once, however often it is found.

use std::collections::BTreeSet;

use tracing::warn;

/// Logs each warning when it first appears, and not again while it is repeated.
#[derive(Default)]
pub(super) struct WarningLog(BTreeSet<String>);

impl WarningLog {
    pub fn replace(&mut self, current: impl IntoIterator<Item = String>) {
        let current: BTreeSet<String> = current.into_iter().collect();
        current.difference(&self.0).for_each(|warning| warn!("{warning}"));
        self.0 = current;
    }
}
