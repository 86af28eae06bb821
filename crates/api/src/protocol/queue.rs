//! The pod condition that tells a tenant where its pod stands in the queue, and how its quota stands.

/// The condition's type. Its message is for people.
pub const CONDITION: &str = "stowage.dev/Queued";
