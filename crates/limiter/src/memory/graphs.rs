//! Graphs with allocation nodes, be they added or captured. They take their memory when they are
//! uploaded or launched, and share it with other graphs in ways that only the driver knows.
//!
//! So a graph is first held to the least that it can need. Then it is uploaded, which maps its
//! memory and runs nothing, and launched only if the driver's own figure is within the cap.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering};

use super::account::{Change, Charge};
use super::caches::Cache;
use crate::driver::cuda::{self, Node};
use crate::driver::types::{Address, Device, Graph, GraphExec, Pointer, Stream};
use crate::driver::{Outcome, Status};
use crate::hooks::Call;
use crate::session::Session;
use crate::table::Table;

#[derive(Default)]
pub struct Graphs {
    /// What each executable graph allocates and frees, for those that do either.
    plans: Table<Arc<Plan>>,
    /// What launched graphs have allocated and nothing has freed yet.
    live: BTreeMap<Address, Allocation>,
}

#[derive(Clone, Copy)]
struct Allocation {
    device: Device,
    bytes: u64,
}

#[derive(Default)]
struct Plan {
    allocates: BTreeMap<Address, Allocation>,
    frees: BTreeSet<Address>,
    has_fitted: AtomicBool,
}

impl Plan {
    fn of(graph: Graph) -> Self {
        let (mut plan, mut unread) = (Self::default(), vec![graph]);
        while let Some(graph) = unread.pop() {
            for node in cuda::nodes(graph).unwrap_or_default() {
                match node {
                    Node::Allocates(it) => {
                        let allocation = |device| Allocation { device, bytes: it.bytes };
                        let device = it.placement.location.device();
                        plan.allocates
                            .extend(device.map(|device| (it.address, allocation(device))));
                    }
                    Node::Frees(address) => plan.frees.extend([address]),
                    Node::Holds(child) => unread.push(child),
                    Node::Other => {}
                }
            }
        }
        plan
    }

    /// The allocations that outlive a launch.
    fn leaves(&self) -> impl Iterator<Item = (&Address, &Allocation)> {
        self.allocates.iter().filter(|(address, _)| !self.frees.contains(address))
    }
}

impl Graphs {
    pub fn note_freed(&mut self, address: Address) {
        self.live.remove(&address);
    }

    /// For each card that a plan allocates on, the least that all graphs need there while it runs.
    fn least_needed(&self, plan: &Plan) -> Vec<(Device, u64)> {
        let untouched = |at| !plan.allocates.contains_key(at) && !plan.frees.contains(at);
        let devices: BTreeSet<Device> = plan.allocates.values().map(|it| it.device).collect();
        let need = |device| {
            let here = |(_, it): (_, &Allocation)| if it.device == device { it.bytes } else { 0 };
            let others = self.live.iter().filter(|(address, _)| untouched(address));
            let others = others.map(here).fold(0, u64::saturating_add);
            let largest = plan.allocates.iter().map(here).max().unwrap_or(0);
            let left = plan.leaves().map(here).fold(0, u64::saturating_add);
            (device, others.saturating_add(largest.max(left)))
        };
        devices.into_iter().map(need).collect()
    }
}

pub fn instantiate(
    session: &'static Session,
    call: Call<'_>,
    made: Pointer<GraphExec>,
    graph: Graph,
) -> Outcome {
    call.pass_on()?;
    let plan = cuda::with_relaxed_capture(|| Plan::of(graph));
    if let Some(made) = made.read().filter(|_| plan.allocates.len() + plan.frees.len() > 0) {
        session.allocations.graphs.lock().plans.insert(made.0, Arc::new(plan));
    }
    Ok(())
}

pub fn destroy(session: &'static Session, call: Call<'_>, graph: GraphExec) -> Outcome {
    session.allocations.graphs.lock().plans.remove(graph.0);
    call.pass_on()
}

pub fn upload(
    session: &'static Session,
    call: Call<'_>,
    graph: GraphExec,
    stream: Stream,
) -> Outcome {
    match plan_for(session, graph, stream) {
        Some(plan) => fit(session, &plan, reserve(session, &plan)?, || call.pass_on()),
        None => call.pass_on(),
    }
}

pub fn launch(
    session: &'static Session,
    graph: GraphExec,
    stream: Stream,
    launch: impl FnOnce() -> Outcome,
) -> Outcome {
    let Some(plan) = plan_for(session, graph, stream) else { return launch() };
    let mut reserved = reserve(session, &plan)?;
    if !plan.has_fitted.load(Ordering::Relaxed) || reserved.iter().any(|it| it.charge.bytes() > 0) {
        fit(session, &plan, reserved, || cuda::cuGraphUpload(graph, stream))?;
        reserved = reserve(session, &plan)?;
    }
    launch()?;
    let mut graphs = session.allocations.graphs.lock();
    plan.frees.iter().for_each(|address| graphs.note_freed(*address));
    graphs.live.extend(plan.leaves());
    drop(graphs);
    // Memory that the driver could not reuse shows only now. If it did not fit, the next launch is
    // checked by an upload first.
    plan.has_fitted.store(settle(reserved).is_ok(), Ordering::Relaxed);
    Ok(())
}

fn plan_for(session: &Session, graph: GraphExec, stream: Stream) -> Option<Arc<Plan>> {
    let plan = session.allocations.graphs.lock().plans.get_mut(graph.0).cloned();
    plan.filter(|_| !cuda::is_capturing(stream))
}

/// A reservation for the growth of one card's graph memory.
struct Growth {
    cache: Cache,
    charge: Charge,
    change: Change,
}

fn reserve(session: &'static Session, plan: &Plan) -> Outcome<Vec<Growth>> {
    let needs = session.allocations.graphs.lock().least_needed(plan);
    let reserve_on = |(device, bytes): (Device, u64)| {
        let (account, cache) = (&session.card(device)?.account, Cache::Graphs(device));
        let growth = bytes.saturating_sub(account.caches.charged(cache).unwrap_or(0));
        let (charge, change) = account.reserve_growth(cache, growth)?;
        Ok::<_, Status>(Growth { cache, charge, change })
    };
    needs.into_iter().map(reserve_on).collect()
}

fn fit(
    session: &Session,
    plan: &Plan,
    reserved: Vec<Growth>,
    upload: impl FnOnce() -> Outcome,
) -> Outcome {
    upload()?;
    let fitted = settle(reserved);
    if fitted.is_err() {
        session.cards().for_each(|card| card.account.caches.trim(None));
    }
    plan.has_fitted.store(fitted.is_ok(), Ordering::Relaxed);
    fitted
}

/// Charges what the driver has taken, and fails if a card is past its cap with that.
fn settle(reserved: Vec<Growth>) -> Outcome {
    let settle_one = |Growth { cache, charge, change }| {
        let account = charge.account;
        account.caches.settle(cache, charge);
        drop(change);
        account.check(Some(cache))
    };
    reserved.into_iter().map(settle_one).fold(Ok(()), Result::and)
}
