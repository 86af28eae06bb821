//! Simulated time, and the events that are due in it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use stowage_api::objects::ObjectKind;
use stowage_cluster::protocol::{Call, Now, ObjectRef, Outcome};
use stowage_cluster::{Handover, Request};

use crate::hardware::Machine;
use crate::replica::Replica;
use crate::server::Server;
use crate::workload::Workload;

pub const EPOCH: Timestamp = Timestamp::constant(1_800_000_000, 0);

#[derive(Clone, Copy, Default)]
pub struct Rules {
    pub trace: bool,
    /// A DRA driver publishes the cards, and pods ask for them with ResourceClaims.
    pub uses_claims: bool,
    /// Lies to each new leader, to show that the checks can fail.
    pub pretend_clean_handovers: bool,
}

/// Processes are numbered, and what is addressed to one that has died is lost.
#[derive(Debug)]
pub enum SimEvent {
    Poll(u32),
    Feed(u32, ObjectKind),
    /// A call reaches the server. Its sender may have stopped waiting.
    Land(Call, Option<(u32, Request)>),
    Reply(u32, Request, Outcome),
    Lead(Handover),
    Crash,
    Exit(u32),
    Kubelet(usize),
    Rejoin(usize),
    Stop(ObjectRef),
    Replace(usize),
    SyncClaims,
    Disturb,
}

pub struct World {
    pub rules: Rules,
    pub rng: ChaCha8Rng,
    pub now: Duration,
    pub server: Server,
    pub machines: Vec<Machine>,
    pub workload: Workload,
    pub replicas: Vec<Replica>,
    pub processes: u32,
    /// The chance that any one message meets a fault.
    pub storm: f64,
    pub violation: Option<String>,
    pub tally: BTreeMap<&'static str, u64>,
    pub last_write: Duration,
    pub claims_are_due: bool,
    timeline: BTreeMap<(Duration, u64), SimEvent>,
    scheduled: u64,
    /// How much of the server's log the rest of the world has reacted to.
    noticed: usize,
}

impl World {
    pub fn new(seed: u64, rules: Rules) -> Self {
        let mut server = Server::default();
        server.wall = EPOCH;
        Self {
            rules,
            rng: ChaCha8Rng::seed_from_u64(seed),
            now: Duration::ZERO,
            server,
            machines: Vec::new(),
            workload: Workload::default(),
            replicas: Vec::new(),
            processes: 0,
            storm: 0.0,
            violation: None,
            tally: BTreeMap::new(),
            last_write: Duration::ZERO,
            claims_are_due: false,
            timeline: BTreeMap::new(),
            scheduled: 0,
            noticed: 0,
        }
    }

    pub fn clock(&self) -> Now {
        Now { moment: self.now, wall: self.server.wall }
    }

    pub fn violate(&mut self, what: String) {
        self.violation.get_or_insert(format!("at {:.3?}, {what}", self.now));
    }

    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    pub fn trace(&self, line: impl FnOnce() -> String) {
        if self.rules.trace {
            println!("{:>9.3} {}", self.now.as_secs_f64(), line());
        }
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len())].clone()
    }

    pub fn up_to_millis(&mut self, most: u64) -> Duration {
        Duration::from_millis(self.rng.random_range(1..=most))
    }

    /// How long a message or a small step takes: a moment, or in a storm now and then seconds.
    pub fn latency(&mut self) -> Duration {
        let most = if self.chance(self.storm) { self.pick(&[300, 2000, 8000]) } else { 20 };
        self.up_to_millis(most)
    }

    pub fn after(&mut self, delay: Duration, event: SimEvent) {
        self.scheduled += 1;
        self.timeline.insert((self.now + delay, self.scheduled), event);
    }

    pub fn soon(&mut self, event: SimEvent) {
        let delay = self.latency();
        self.after(delay, event);
    }

    /// Plays everything that is due by `end`, unless something goes wrong first.
    pub fn run_until(&mut self, end: Duration) {
        self.react();
        while self.violation.is_none()
            && let Some(next) = self.timeline.first_entry().filter(|next| next.key().0 <= end)
        {
            let ((time, _), event) = next.remove_entry();
            (self.now, self.server.wall) = (time, EPOCH + time);
            match event {
                SimEvent::Poll(process) => self.alarm(process),
                SimEvent::Feed(process, kind) => self.feed(process, kind),
                SimEvent::Land(call, sender) => self.land(&call, sender),
                SimEvent::Reply(process, request, outcome) => self.reply(process, request, outcome),
                SimEvent::Lead(handover) => self.elect(handover),
                SimEvent::Crash => self.crash(),
                SimEvent::Exit(process) => self.exit(process),
                SimEvent::Kubelet(machine) => self.kubelet_step(machine),
                SimEvent::Rejoin(machine) => self.rejoin(machine),
                SimEvent::Stop(pod) => self.stop(&pod),
                SimEvent::Replace(template) => self.submit(template),
                SimEvent::SyncClaims => self.sync_claims(),
                SimEvent::Disturb => self.disturb(),
            }
            self.react();
        }
        if self.violation.is_none() {
            (self.now, self.server.wall) = (end, EPOCH + end);
        }
    }

    /// Lets watches, kubelets and controllers know of new writes.
    fn react(&mut self) {
        while let Some((kind, change)) = self.server.log.get(self.noticed).cloned() {
            self.noticed += 1;
            self.last_write = self.now;
            self.trace(|| crate::trace::summary(&change));
            self.kubelets_notice(&change);
            self.claim_controller_notices(&change);
            if kind == ObjectKind::Pod {
                self.controller_notices(&change);
            }
            self.broadcast(kind, &change);
        }
    }
}
