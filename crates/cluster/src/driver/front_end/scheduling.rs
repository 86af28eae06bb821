//! The front end of `stowage scheduler`: steps the core, and hands each action to its component.

use std::convert::Infallible;
use std::time::Duration;

use stowage_api::translate::dra;
use stowage_core::Action;
use stowage_core::model::Moment;

use super::{Backend, FrontEnd};
use crate::driver::handle::{Handle, Reporter};
use crate::driver::work_queue::Job;

/// How many pods the core may try before watch events and replies are looked at again.
const ATTEMPTS_PER_POLL: usize = 64;
/// How long the core waits for binds at most, as requests that hang must not stop all deciding.
const MAX_BACKPRESSURE: Duration = Duration::from_secs(1);

/// Places the pending pods in the order of the core's queue.
#[derive(Default)]
pub struct Scheduling {
    last_step: Moment,
}

impl Scheduling {
    /// Pods are placed only as fast as they are bound. The rest stay in the core's queue, where one
    /// of higher priority can pass them.
    fn next_step(&self, handle: &Handle) -> Moment {
        if handle.queue().is_saturated() { self.last_step + MAX_BACKPRESSURE } else { Moment::ZERO }
    }
}

impl FrontEnd for Scheduling {
    type Request = Infallible;

    const REPORTER: Reporter = Reporter::Stowage;

    fn submit(&mut self, request: Infallible, _: bool, _: Moment) {
        match request {}
    }

    fn decide(&mut self, mut backend: Backend<'_>) {
        let now = backend.handle.now().moment;
        if backend.is_placing && now >= self.next_step(backend.handle) {
            self.last_step = now;
            for action in backend.handle.core_mut().step(now, ATTEMPTS_PER_POLL) {
                carry_out(action, &mut backend);
            }
        }
    }

    fn next_wake(&self, is_placing: bool, handle: &Handle) -> Option<Moment> {
        if !is_placing {
            return None;
        }
        let core = handle.core();
        let due = core.is_busy().then_some(handle.now().moment).or(core.next_wake())?;
        Some(due.max(self.next_step(handle)))
    }
}

fn carry_out(action: Action, backend: &mut Backend<'_>) {
    let Backend {
        handle,
        pods,
        claims,
        binder,
        evictor,
        pod_status,
        card_conditions,
        reservation_status,
        ..
    } = backend;
    match action {
        Action::Bind { uid, placement } => {
            pod_status.clear_reason(&uid);
            binder.start(uid, placement, pods, handle);
        }
        Action::Wait { uid, reason } => {
            let named =
                pods.pending(&uid).into_iter().flat_map(|pod| dra::claims_named_by(pod.object()));
            for key in named.filter(|key| claims.is_reserved_for(key, &uid)) {
                handle.enqueue(Job::RollBackClaim(key));
            }
            pod_status.set_reason(uid, reason, pods, handle);
        }
        Action::Nominate { uid, node } => pod_status.set_nominated_node(uid, node, pods, handle),
        Action::Reserve { uid, node } => pod_status.set_reserved_node(uid, node, pods, handle),
        Action::ReportCard { uid, fault } => card_conditions.set(uid, fault.as_ref(), pods, handle),
        Action::ReportReservation(own, phase) => reservation_status.set_phase(own, phase, handle),
        Action::Evict(eviction) => {
            evictor.start(&eviction, binder.contains(&eviction.uid), pods, handle);
        }
    }
}
