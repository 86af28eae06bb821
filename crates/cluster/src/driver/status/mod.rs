//! Writes the status of pods, pod groups and quotas. Nothing here affects a placement.

mod cards;
mod groups;
mod pods;
mod problems;
mod quotas;

pub(super) use self::cards::CardConditionWriter;
pub(super) use self::groups::GroupStatusWriter;
pub(super) use self::pods::PodStatusWriter;
pub(super) use self::problems::ProblemReporter;
pub(super) use self::quotas::QuotaStatusWriter;
