//! The two ways to decide what is bound: [`Scheduling`] works through the core's own queue, and
//! [`Extender`] answers kube-scheduler. Everything after the decision is the same for both.

mod extender;
mod scheduling;

use stowage_core::model::{Moment, Name};

pub use self::extender::{Extender, ExtenderRequest, FilterResult};
pub use self::scheduling::Scheduling;
use super::binder::Binder;
use super::claims::ClaimCache;
use super::evictor::Evictor;
use super::handle::{Handle, Reporter};
use super::locks::NodeLocks;
use super::pods::PodCache;
use super::progress::PodProgress;
use super::status::{CardConditionWriter, PodStatusWriter, ReservationStatusWriter};

/// Decides which pods are bound, and where. Only the driver calls these methods.
pub trait FrontEnd {
    /// What it can be asked from outside the process.
    type Request: Send + 'static;

    /// Who tells users what happens to their pods.
    const REPORTER: Reporter;

    /// Takes a request from outside.
    fn submit(&mut self, request: Self::Request, is_leading: bool, now: Moment);

    /// Makes the decisions that are due. This is called in each poll of a leader.
    fn decide(&mut self, backend: Backend<'_>);

    /// When `decide` should be called even if nothing comes in.
    fn next_wake(&self, is_placing: bool, handle: &Handle) -> Option<Moment>;

    /// Hears of each step in a pod's life, before the next call of `decide`.
    fn pod_progressed(&mut self, _uid: &Name, _progress: &PodProgress) {}
}

/// The components that carry out a front end's decisions, borrowed for one poll.
pub struct Backend<'a> {
    /// Every kind has been listed.
    pub(super) is_synced: bool,
    /// The takeover is complete, so the core's view is current enough to decide by.
    pub(super) is_placing: bool,
    pub(super) handle: &'a mut Handle,
    pub(super) pods: &'a PodCache,
    pub(super) claims: &'a ClaimCache,
    pub(super) binder: &'a mut Binder,
    pub(super) locks: &'a mut NodeLocks,
    pub(super) evictor: &'a mut Evictor,
    pub(super) pod_status: &'a mut PodStatusWriter,
    pub(super) card_conditions: &'a mut CardConditionWriter,
    pub(super) reservation_status: &'a mut ReservationStatusWriter,
}
