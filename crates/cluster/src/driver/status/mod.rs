//! Writes the status of pods, pod groups, quotas and Reservations. Nothing here affects a placement.

mod cards;
mod groups;
mod pods;
mod problems;
mod queue;
mod quotas;
mod reservations;

pub(super) use self::cards::CardConditionWriter;
pub(super) use self::groups::GroupStatusWriter;
pub(super) use self::pods::PodStatusWriter;
pub(super) use self::problems::ProblemReporter;
pub(super) use self::queue::QueuePlaceWriter;
pub(super) use self::quotas::QuotaStatusWriter;
pub(super) use self::reservations::ReservationStatusWriter;
