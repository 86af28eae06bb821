//! The leader is killed as it works through a backlog. Each contender has its default Lease times.

use std::thread::sleep;
use std::time::{Duration, Instant};

use stowage_lab::*;

use crate::cluster::Cluster;
use crate::contenders::Contender;
use crate::workload::{Job, Machine, Needs, Queue, TEAM};

const NODES: usize = 50;
const PODS: usize = 200;
const STANDBY_S_START: Duration = Duration::from_secs(3);
const LONGEST_RUN: Duration = Duration::from_secs(60);

/// The state is right once every pod is bound, and no node has been given too much.
pub fn run(contender: &dyn Contender, figures: &mut Figures) {
    let (needs, cards) = (Needs { leader_election: true, ..Needs::default() }, 8 * NODES as u64);
    let queues = [Queue { name: TEAM, guaranteed_cards: cards, most_cards: cards }];
    let Some(mut cluster) = Cluster::start(contender, needs, &Machine::alike(NODES), &queues)
    else {
        return;
    };
    let jobs = Vec::from_iter((0..=PODS).map(|index| Job::new(format!("backlog-{index}"))));
    let mut leader = cluster.working_replica(&jobs[0]);
    let _standby = cluster.replica();
    sleep(STANDBY_S_START);

    leader.processes.iter_mut().for_each(Process::freeze);
    cluster.submit(&jobs[..PODS]);
    leader.processes.iter_mut().for_each(Process::thaw);
    assert!(!cluster.await_binds("backlog", 1, LONGEST_RUN).is_empty());
    drop(leader);
    let killed = Instant::now();
    // The standby has a pod to place even if the leader had sent all its Bindings.
    cluster.submit(&jobs[PODS..]);

    let binds = cluster.await_binds("backlog", jobs.len(), LONGEST_RUN);
    let seconds = binds.get(PODS).map_or(f64::INFINITY, |(_, at)| (*at - killed).as_secs_f64());
    figures.add("s from the kill until every pod is bound", contender.name(), seconds);
    figures.add(
        "pods still waiting after a minute",
        contender.name(),
        (jobs.len() - binds.len()) as f64,
    );
    cluster.audit(figures);
}
