//! A week of serving on 200 nodes, with daily peaks, rollouts, failing cards and batch jobs at night.

mod cluster;
mod deployment;

use std::collections::BTreeSet;
use std::f64::consts::TAU;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;
use stowage_api::config::Config;
use stowage_api::{Translator, profile};

use self::cluster::{CARDS, Cluster, NODES, Outcome};
use self::deployment::Deployment;

const TICK: u64 = 30;
const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;
const SERVICES: usize = 130;
const BATCH_JOBS_A_NIGHT: u32 = 600;

struct Service {
    deployment: Deployment,
    peak: f64,
    /// The replicas that it has had and still wants. Those that have yet to start for the first time are not lost.
    reached: usize,
}

#[derive(Default)]
struct Tally {
    /// Ticks in which a service that had two replicas or more has none, and the same for any service.
    ended: [u64; 2],
    replicas_lost: u64,
    /// Summed over the nights: the nodes that services use, and would use if placed afresh.
    nodes: [usize; 2],
}

fn main() -> Outcome {
    let config = Config::default();
    let translator = Translator::new(profile::load(&[], &config)?, &config)?;
    println!(
        "SEED  MINUTES DOWN (2+ REPLICAS)  MINUTES DOWN (ALL)  REPLICA-MINUTES LOST  NODES AT NIGHT  FRESH"
    );
    for seed in 0..3 {
        let Tally { ended, replicas_lost, nodes } = week(&translator, seed)?;
        let [several, all, lost] =
            [ended[0], ended[1], replicas_lost].map(|ticks| ticks * TICK / 60);
        let [used, fresh] = nodes.map(|nodes| nodes as f64 / 7.0);
        println!("{seed:>4}{several:>28}{all:>20}{lost:>22}{used:>16.1}{fresh:>7.1}");
    }
    Ok(())
}

fn service(number: usize, dice: &mut ChaCha8Rng) -> Service {
    let limits = match dice.random_range(0..10) {
        0 => json!({"nvidia.com/gpu": "2"}),
        1..5 => json!({"nvidia.com/gpu": "1"}),
        _ => {
            let eighths = 1 << dice.random_range(0..3);
            let (memory, cores) = ((10_000 * eighths).to_string(), (12 * eighths).to_string());
            json!({"nvidia.com/gpu": "1", "nvidia.com/gpumem": memory, "nvidia.com/gpucores": cores})
        }
    };
    let peak = 2.0 * 24_f64.powf(dice.random());
    Service { deployment: Deployment::new(format!("s{number}"), limits), peak, reached: 0 }
}

/// The week begins at noon. What happens to the cluster depends on the seed alone, and not on the scheduler.
fn week(translator: &Translator, seed: u64) -> Outcome<Tally> {
    let (dice, mut tally) = (&mut ChaCha8Rng::seed_from_u64(seed), Tally::default());
    let mut services = Vec::from_iter((0..SERVICES).map(|number| service(number, dice)));
    let mut cluster = Cluster::new(translator)?;
    let (mut repairs, mut jobs) = (Vec::new(), Vec::new());
    for now in (0..7 * DAY).step_by(TICK as usize) {
        cluster.advance_to(now);
        let time_of_day = (now + 12 * HOUR) % DAY;
        let mut once_in = |seconds: u64| dice.random_ratio(TICK as u32, seconds as u32);
        // From three tenths of the peak at three in the morning, to all of it twelve hours later.
        let load =
            0.65 - 0.35 * (TAU * (time_of_day as f64 - 3.0 * HOUR as f64) / DAY as f64).cos();
        for Service { deployment, peak, .. } in &mut services {
            if now % 900 == 0 {
                deployment.replicas = (*peak * load).ceil() as usize;
            }
            if once_in(3 * DAY) {
                deployment.roll_out();
            }
            deployment.reconcile(&mut cluster)?;
        }
        let is_night = !(4 * HOUR..22 * HOUR).contains(&time_of_day);
        let (card_fails, job_arrives) =
            (once_in(3 * HOUR), is_night && once_in(6 * HOUR / u64::from(BATCH_JOBS_A_NIGHT)));
        if card_fails {
            let node = dice.random_range(0..NODES);
            cluster.set_failed_card(node, Some(dice.random_range(0..CARDS)))?;
            repairs.push((now + 4 * HOUR, node));
        }
        if job_arrives {
            let limits = json!({"nvidia.com/gpu": (1 << dice.random_range(0..4)).to_string()});
            let spec = json!({"priority": 10, "restartPolicy": "Never", "containers": [{"name": "main", "resources": {"limits": limits}}]});
            let uid = cluster.create(json!({"metadata": {"namespace": "batch"}, "spec": spec}))?;
            jobs.push((now + dice.random_range(HOUR..8 * HOUR), uid));
        }
        repairs
            .extract_if(.., |(at, _)| *at <= now)
            .try_for_each(|(_, node)| cluster.set_failed_card(node, None))?;
        jobs.extract_if(.., |(at, _)| *at <= now).try_for_each(|(_, uid)| cluster.delete(uid))?;
        cluster.schedule()?;
        services.iter_mut().for_each(|service| tally.count(service, &cluster));
        if time_of_day == 3 * HOUR + 600 {
            let pods = services.iter().flat_map(|own| &own.deployment.pods);
            tally.nodes[0] +=
                BTreeSet::from_iter(pods.filter_map(|(uid, _)| cluster.node_of(*uid))).len();
            tally.nodes[1] += fresh_packing(translator, &services)?;
        }
    }
    Ok(tally)
}

impl Tally {
    fn count(&mut self, Service { deployment, reached, .. }: &mut Service, cluster: &Cluster<'_>) {
        let ready = deployment.ready(cluster);
        *reached = ready.max(*reached).min(deployment.replicas);
        self.replicas_lost +=
            reached.saturating_sub(ready + deployment.allowed_unavailable()) as u64;
        self.ended[0] += u64::from(ready == 0 && *reached > 1);
        self.ended[1] += u64::from(ready == 0 && *reached > 0);
    }
}

/// How many nodes the services' replicas take on an empty cluster.
fn fresh_packing(translator: &Translator, services: &[Service]) -> Outcome<usize> {
    let mut cluster = Cluster::new(translator)?;
    for Service { deployment, .. } in services {
        (0..deployment.replicas)
            .try_for_each(|_| cluster.create(deployment.template()).map(drop))?;
    }
    cluster.schedule()?;
    Ok(BTreeSet::from_iter(cluster.pods.keys().filter_map(|uid| cluster.node_of(*uid))).len())
}
