//! Plays the jobs through the core: submissions, starts, ends and evictions.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;
use stowage_core::device::{Ask, Catalog, Demand, Kind, KindId, WHOLE_CARD};
use stowage_core::model::{
    Amount, Bound, GangSpec, Moment, Name, Node, NodePolicy, ObjectKey, Pod, PodState, Resources,
    SchedulingAttributes, Shape,
};
use stowage_core::quota::{ElasticQuota, Measure, QuotaAmount, QuotaResource};
use stowage_core::{Action, Event, Scheduler, Settings};

use super::figures::{Report, Tally};
use super::trace::Job;

const GPU: &str = "gpu";
const ATTEMPTS_PER_STEP: usize = 64;

/// Where the jobs run.
#[derive(Clone, Debug)]
pub struct Cluster {
    /// How many equal nodes there are.
    pub nodes: u32,
    /// A larger job is a gang of pods of this size, with one smaller pod for any remainder.
    pub gpus_per_node: u32,
    /// How to choose among the nodes that fit.
    pub node_policy: NodePolicy,
    /// The teams that have a quota, each with the GPUs that it is guaranteed.
    pub guarantees: Vec<(Name, u32)>,
    /// An evicted job goes on from its last checkpoint, and makes one this often.
    pub checkpoint_every: Duration,
}

impl Cluster {
    /// All its GPUs.
    pub fn gpus(&self) -> u64 {
        u64::from(self.nodes) * u64::from(self.gpus_per_node)
    }
}

/// A job that has been submitted, and has not ended.
struct Live {
    pods: Vec<Pod>,
    /// How long it must still run.
    left: Duration,
    /// When it last began to wait, or to run.
    since: Moment,
    is_running: bool,
    waited: Duration,
}

struct Replay<'a> {
    jobs: &'a [Job],
    cluster: &'a Cluster,
    scheduler: Scheduler,
    live: HashMap<usize, Live>,
    /// Each pod's job, and its position among that job's pods.
    pods: HashMap<Name, (usize, usize)>,
    pods_made: u64,
    ends: BTreeSet<(Moment, usize)>,
    /// How many jobs of each size wait.
    waiting: BTreeMap<u32, u64>,
    free_gpus: u64,
    now: Moment,
    tally: Tally,
}

/// Runs until every job has ended. Each must fit the empty cluster. `progress` is told how many have ended.
pub fn replay(
    jobs: &[Job],
    cluster: &Cluster,
    settings: Settings,
    mut progress: impl FnMut(u64),
) -> Report {
    let (live, pods, ends, waiting, tally) = Default::default();
    let (scheduler, free_gpus) = (scheduler_for(cluster, settings), cluster.gpus());
    let mut run = Replay {
        jobs,
        cluster,
        scheduler,
        live,
        pods,
        pods_made: 0,
        ends,
        waiting,
        free_gpus,
        now: Moment::ZERO,
        tally,
    };
    let mut submitted = 0;
    while submitted < jobs.len() || !run.live.is_empty() {
        let times = [
            jobs.get(submitted).map(|job| job.submitted),
            run.ends.first().map(|(at, _)| *at),
            run.scheduler.next_wake(),
        ];
        let Some(next) = times.into_iter().flatten().min() else { break };
        run.advance_to(next);
        while let Some(&(_, job)) = run.ends.first().filter(|(at, _)| *at <= run.now) {
            run.end(job);
        }
        while let Some(job) = jobs.get(submitted).filter(|job| job.submitted <= run.now) {
            run.submit(submitted, job.duration, Duration::ZERO);
            submitted += 1;
        }
        run.decide();
        progress((submitted - run.live.len()) as u64);
    }
    run.tally.report(settings.order, run.live.len())
}

fn scheduler_for(cluster: &Cluster, settings: Settings) -> Scheduler {
    let mut scheduler = Scheduler::new(Catalog([Kind::new(GPU)].into()), settings);
    scheduler.pause_reasons(true);
    let gpus = Amount::from(cluster.gpus_per_node);
    for number in 0..cluster.nodes {
        let allocatable = Resources::from_iter([(GPU, gpus), ("pods", gpus)]);
        scheduler.handle(Event::Node(Node {
            name: number.to_string().into(),
            allocatable,
            ..Node::default()
        }));
    }
    for (team, gpus) in &cluster.guarantees {
        let resource =
            QuotaResource::Device { kind: KindId(0), measure: Measure::Cards, model: None };
        let min = vec![QuotaAmount {
            name: GPU.into(),
            resource,
            amount: WHOLE_CARD * Amount::from(*gpus),
            resembles: None,
        }];
        let quota = ElasticQuota {
            name: team.clone(),
            home: Some(team.clone()),
            min,
            ..ElasticQuota::default()
        };
        scheduler.handle(Event::Quota(team.clone(), Some(Box::new(quota))));
    }
    scheduler
}

impl Replay<'_> {
    fn advance_to(&mut self, time: Moment) {
        let time = time.max(self.now);
        // The waiting jobs that the free GPUs could hold, smallest first, if nodes were no obstacle.
        let mut usable = 0;
        for (&gpus, &jobs) in &self.waiting {
            usable += u64::from(gpus) * jobs.min((self.free_gpus - usable) / u64::from(gpus));
        }
        self.tally.note_idle(usable, time - self.now);
        self.now = time;
        self.scheduler.advance_to(time);
    }

    fn submit(&mut self, number: usize, left: Duration, waited: Duration) {
        let (job, per_node) = (&self.jobs[number], self.cluster.gpus_per_node);
        let members = job.gpus.div_ceil(per_node);
        let workload = Name::from(number.to_string());
        let gang = (members > 1).then(|| ObjectKey::new(job.team.clone(), workload.clone()));
        let mut pods = Vec::new();
        for member in 0..members {
            self.pods_made += 1;
            let (uid, count) = (
                Name::from(self.pods_made.to_string()),
                per_node.min(job.gpus - member * per_node),
            );
            let demand = Demand {
                asks: vec![Ask { count, ..Ask::default() }],
                count,
                whole: true,
                ..Demand::default()
            };
            let mut pod = Pod {
                key: ObjectKey::new(job.team.clone(), uid.clone()),
                shape: Shape {
                    requests: Resources::from_iter([("pods", 1)]),
                    devices: vec![demand],
                    node_policy: self.cluster.node_policy,
                    ..Shape::default()
                },
                attributes: SchedulingAttributes {
                    gang: gang.clone(),
                    deadline: job.limit,
                    ..SchedulingAttributes::default()
                },
                gang_spec: gang
                    .as_ref()
                    .map(|_| Box::new(GangSpec { minimum: members, ..GangSpec::default() })),
                workload: Some(workload.clone()),
                uid: uid.clone(),
                ..Pod::default()
            };
            pod.inter_pod.namespace = job.team.clone();
            self.scheduler.handle(Event::Pod(Box::new(pod.clone())));
            self.pods.insert(uid, (number, pods.len()));
            pods.push(pod);
        }
        *self.waiting.entry(job.gpus).or_default() += 1;
        self.live.insert(number, Live { pods, left, since: self.now, is_running: false, waited });
    }

    fn decide(&mut self) {
        loop {
            for action in self.scheduler.step(self.now, ATTEMPTS_PER_STEP) {
                match action {
                    Action::Bind { uid, placement } => self.bind(&uid, placement.node.name.clone()),
                    Action::Evict(eviction) => self.evict(&eviction.uid),
                    _ => {}
                }
            }
            if !self.scheduler.is_busy() {
                return;
            }
        }
    }

    /// A gang's members are all bound in one step, so the job starts with the first.
    fn bind(&mut self, uid: &Name, node: Name) {
        let Some(&(number, member)) = self.pods.get(uid) else { return };
        let (Some(live), gpus) = (self.live.get_mut(&number), self.jobs[number].gpus) else {
            return;
        };
        let state = PodState::Bound(Bound {
            node,
            replacement: Some(Box::new(live.pods[member].shape.clone())),
            initialised: true,
            ..Bound::default()
        });
        self.scheduler.handle(Event::Pod(Box::new(Pod { state, ..live.pods[member].clone() })));
        if !std::mem::replace(&mut live.is_running, true) {
            live.waited += self.now - std::mem::replace(&mut live.since, self.now);
            self.ends.insert((self.now + live.left, number));
            self.free_gpus = self.free_gpus.saturating_sub(gpus.into());
            *self.waiting.entry(gpus).or_insert(1) -= 1;
        }
    }

    fn evict(&mut self, uid: &Name) {
        let Some(&(number, _)) = self.pods.get(uid) else { return };
        let Some(live) = self.remove(number) else { return };
        let ran_for = self.now - live.since;
        let lost =
            Duration::from_secs(ran_for.as_secs() % self.cluster.checkpoint_every.as_secs().max(1));
        self.tally.note_eviction(self.jobs[number].gpus, lost);
        self.submit(number, live.left.saturating_sub(ran_for - lost), live.waited);
    }

    fn end(&mut self, number: usize) {
        if let Some(live) = self.remove(number) {
            self.tally.note_end(&self.jobs[number], live.waited);
        }
    }

    /// For a job that runs.
    fn remove(&mut self, number: usize) -> Option<Live> {
        let live = self.live.remove(&number)?;
        self.ends.remove(&(live.since + live.left, number));
        self.free_gpus += u64::from(self.jobs[number].gpus);
        for pod in &live.pods {
            self.pods.remove(&pod.uid);
            self.scheduler.handle(Event::PodGone(pod.uid.clone()));
        }
        Some(live)
    }
}
