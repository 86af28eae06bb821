//! Scheduler processes: their watches, their deaths and who of them leads.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use jiff::Timestamp;
use rand::RngExt;
use stowage_api::objects::ObjectKind;
use stowage_cluster::protocol::{Outcome, ResourceVersion, WatchEvent};
use stowage_cluster::{Driver, DriverConfig, Handover, Request, Scheduling};

use crate::hardware::TRANSLATOR;
use crate::world::{EPOCH, SimEvent, World};

pub const SCHEDULER: &str = "stowage";
/// More polls than this at one instant are a busy loop.
const MOST_POLLS: usize = 200;

pub struct Replica {
    pub process: u32,
    pub driver: Driver,
    pub leads: bool,
    retiring: bool,
    alarm: Option<Duration>,
    streams: BTreeMap<ObjectKind, Stream>,
}

#[derive(Default)]
struct Stream {
    pending: VecDeque<WatchEvent>,
    /// What the watch has delivered since the last list, to be repeated by mistake.
    delivered: Vec<WatchEvent>,
    listing: bool,
}

pub fn new_driver(identity: &str, epoch: Timestamp) -> Driver {
    let (translator, scheduler_names) = (TRANSLATOR.clone(), vec![SCHEDULER.into()]);
    let config = DriverConfig { translator, scheduler_names, identity: identity.into(), epoch };
    Driver::new(Scheduling::default(), config)
}

impl World {
    fn replica(&mut self, process: u32) -> Option<&mut Replica> {
        self.replicas.iter_mut().find(|replica| replica.process == process)
    }

    fn list(&self, kind: ObjectKind) -> VecDeque<WatchEvent> {
        let items = self.server.all(kind).cloned().map(WatchEvent::Present);
        let end = WatchEvent::ListEnds(ResourceVersion(self.server.revision));
        [WatchEvent::ListBegins].into_iter().chain(items).chain([end]).collect()
    }

    pub fn start_replica(&mut self) {
        self.processes += 1;
        let (process, now) = (self.processes, self.clock());
        let mut driver = new_driver(&format!("process-{process}"), EPOCH);
        let mut streams = BTreeMap::new();
        for kind in ObjectKind::ALL {
            let pending = self.list(kind);
            if kind == ObjectKind::Pod || self.server.all(kind).next().is_some() {
                streams.insert(kind, Stream { pending, ..Stream::default() });
                self.soon(SimEvent::Feed(process, kind));
            } else {
                pending.into_iter().for_each(|change| driver.observe(kind, change, now));
            }
        }
        let (leads, retiring, alarm) = (false, false, None);
        self.replicas.push(Replica { process, driver, leads, retiring, alarm, streams });
    }

    pub fn broadcast(&mut self, kind: ObjectKind, change: &WatchEvent) {
        for index in 0..self.replicas.len() {
            let replica = &mut self.replicas[index];
            let (process, stream) = (replica.process, replica.streams.entry(kind).or_default());
            stream.pending.push_back(change.clone());
            if stream.pending.len() == 1 {
                self.soon(SimEvent::Feed(process, kind));
            }
        }
    }

    /// Delivers the next few changes of one kind, or has that watch fail.
    pub fn feed(&mut self, process: u32, kind: ObjectKind) {
        let (now, luck) = (self.clock(), self.rng.random_range(0..1000));
        let repeats = self.chance(self.storm / 2.0);
        let relist = self.chance(self.storm / 4.0).then(|| self.list(kind));
        let batch = if self.chance(self.storm) { 1 + luck % 3 } else { usize::MAX };
        let Some(Replica { driver, streams, .. }) = self.replica(process) else { return };
        let stream = streams.get_mut(&kind).unwrap();
        let relists = relist.is_some();
        if let Some(list) = relist {
            stream.pending = list;
        } else if repeats && !stream.listing && !stream.delivered.is_empty() {
            driver.observe(kind, stream.delivered[luck % stream.delivered.len()].clone(), now);
        }
        for change in stream.pending.drain(..batch.min(stream.pending.len())) {
            match change {
                WatchEvent::ListBegins => (stream.listing, stream.delivered) = (true, Vec::new()),
                WatchEvent::ListEnds(_) => stream.listing = false,
                _ if !stream.listing && luck % 4 == 0 => stream.delivered.push(change.clone()),
                _ => {}
            }
            driver.observe(kind, change, now);
        }
        if !stream.pending.is_empty() {
            self.soon(SimEvent::Feed(process, kind));
        }
        if relists {
            self.count("relists");
            self.trace(|| format!("process {process} lists {kind:?} again"));
        }
        self.poll(process);
    }

    pub fn reply(&mut self, process: u32, request: Request, outcome: Outcome) {
        let now = self.clock();
        if let Some(replica) = self.replica(process) {
            replica.driver.reply(request, outcome, now);
            self.poll(process);
        }
    }

    pub fn alarm(&mut self, process: u32) {
        let now = self.now;
        if self.replica(process).is_some_and(|it| it.alarm.take_if(|at| *at <= now).is_some()) {
            self.poll(process);
        }
    }

    fn poll(&mut self, process: u32) {
        let now = self.clock();
        for _ in 0..MOST_POLLS {
            let Some(replica) = self.replica(process) else { return };
            let requests = replica.driver.poll(now);
            replica.driver.take_progress();
            let (wake, leads) = (replica.driver.next_wake(), replica.leads);
            let is_later = |wake: &Duration| *wake > now.moment;
            let sooner = wake.filter(is_later).filter(|at| replica.alarm.is_none_or(|it| *at < it));
            if let Some(alarm) = sooner {
                replica.alarm = Some(alarm);
                self.after(alarm - now.moment, SimEvent::Poll(process));
            }
            for request in requests {
                if !leads {
                    self.violate(format!("a standby sent {request:?}"));
                }
                self.send(process, request);
            }
            if wake.as_ref().is_none_or(is_later) {
                return;
            }
        }
        self.violate("the driver spins".to_owned());
    }

    pub fn elect(&mut self, handover: Handover) {
        let index = self.rng.random_range(0..self.replicas.len());
        let handover = if self.rules.pretend_clean_handovers { Handover::Clean } else { handover };
        let replica = &mut self.replicas[index];
        replica.leads = true;
        replica.driver.lead(handover);
        let process = replica.process;
        self.trace(|| format!("process {process} leads: {handover:?}"));
        self.poll(process);
    }

    /// Kills the leader. Its requests are still on their way.
    pub fn crash(&mut self) {
        if let Some(leader) = self.replicas.iter().position(|it| it.leads && !it.retiring) {
            self.count("crashes");
            self.trace(|| "the leader crashes".to_owned());
            self.succeed(leader, Handover::Unsettled);
        }
    }

    /// Asks the leader to stop.
    pub fn terminate(&mut self) {
        let Some(leader) = self.replicas.iter_mut().find(|it| it.leads && !it.retiring) else {
            return;
        };
        leader.retiring = true;
        leader.driver.retire();
        let (process, delay) = (leader.process, self.up_to_millis(100));
        self.after(delay, SimEvent::Exit(process));
    }

    pub fn exit(&mut self, process: u32) {
        let leader = self.replicas.iter().position(|it| it.process == process).unwrap();
        self.count("hand-overs");
        self.succeed(leader, self.replicas[leader].driver.handover());
    }

    fn succeed(&mut self, leader: usize, handover: Handover) {
        self.replicas.remove(leader);
        self.start_replica();
        let most = self.pick(&[20, 500, 12_000]);
        let delay = self.up_to_millis(most);
        self.after(delay, SimEvent::Lead(handover));
    }
}
