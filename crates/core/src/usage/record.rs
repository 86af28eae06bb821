//! What the meter knows, as plain values that can be shown and stored.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use crate::model::{Name, ObjectKey, WallTime};

/// The milliseconds in a day. Days are those of UTC, and day zero is the first of 1970.
pub const DAY: WallTime = 24 * 3600 * 1000;

/// Everything that a later scheduler needs in order to go on counting.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UsageRecord {
    /// The time up to which it has been counted.
    pub until: WallTime,
    /// In order of team and model.
    pub teams: Vec<TeamUsage>,
    /// How long each team's jobs have taken.
    pub run_times: Vec<RunTimeEstimate>,
    /// The pods that have left the most GPU time unused.
    pub idle: Vec<IdlePod>,
}

/// One team's use of one model of card.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TeamUsage {
    /// A quota, or a namespace that has none.
    pub team: Name,
    /// The card's model, or its resource if the model is not known.
    pub model: Name,
    /// How many the team holds now.
    pub cards: f64,
    /// How many it has held on average, with each half-life ago counting half as much.
    pub recent: f64,
    /// By the number of the day.
    pub days: BTreeMap<i64, GpuTime>,
}

/// Seconds of one whole card.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GpuTime {
    /// What pods held. A slice counts for its fraction.
    pub held: f64,
    /// The part of that during which an agent measured their activity.
    pub measured: f64,
    /// How long they kept cards busy during that part.
    pub busy: f64,
}

impl AddAssign for GpuTime {
    fn add_assign(&mut self, other: Self) {
        self.held += other.held;
        self.measured += other.measured;
        self.busy += other.busy;
    }
}

/// One team's use of one model since this scheduler started.
#[derive(Clone, Debug, PartialEq)]
pub struct UsageCounter {
    /// A quota, or a namespace that has none.
    pub team: Name,
    /// The card's model, or its resource if the model is not known.
    pub model: Name,
    /// It only rises.
    pub total: GpuTime,
}

/// How long one team's jobs of one size have taken, lately.
#[derive(Clone, Debug, PartialEq)]
pub struct RunTimeEstimate {
    /// A quota, or a namespace that has none.
    pub team: Name,
    /// The number of cards, rounded up to a power of two.
    pub size: u32,
    /// The mean, with the latest jobs counting most.
    pub seconds: f64,
}

/// A pod that holds cards and has not computed on any for a while.
#[derive(Clone, Debug, PartialEq)]
pub struct IdlePod {
    /// Its namespace and name.
    pub key: ObjectKey,
    /// Its quota, or its namespace if it has none.
    pub team: Name,
    /// How many cards it holds.
    pub cards: f64,
    /// When it was first seen idle.
    pub since: WallTime,
}
