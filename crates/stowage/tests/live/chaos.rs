//! Two replicas behind bad networks, leaders killed and frozen, and an API server that restarts,
//! all while pods come and go.
//!
//! `STOWAGE_CHAOS_KILLS` sets the number of leaders to bring down, with 100 pods for each, and
//! `STOWAGE_SEED` the choices. A seed fixes the workload but not the timing.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle, sleep};
use std::time::{Duration, Instant};

use http::Method;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use stowage_lab::*;

use crate::cluster::*;

const NODES: u64 = 6;
const CARDS_PER_NODE: usize = 4;
const PODS_PER_KILL: u64 = 100;
const RUNS_FOR_MS: &str = "lab.stowage.dev/runs-for-ms";

/// A scheduler behind a network of its own that delays, drops and refuses.
struct Replica {
    scheduler: Scheduler,
    proxy: Proxy,
}

impl Replica {
    fn start(api: &Api, seed: u64) -> Self {
        let proxy = Proxy::start(api, seed);
        for (fault, chance) in [
            (Fault::Delay(Duration::from_millis(200)), 0.05),
            (Fault::DropRequest, 0.02),
            (Fault::DropReply, 0.02),
            (Fault::Refuse(429), 0.01),
            (Fault::Refuse(500), 0.01),
        ] {
            proxy.add(Rule::new(fault, |_| true).chance(chance));
        }
        proxy.add(Rule::new(Fault::Expire, Call::is_watch).chance(0.3));
        // Long enough to outlast the leader that sent it.
        let very_late = Fault::Delay(Duration::from_secs(14));
        proxy.add(Rule::new(very_late, Call::is_binding).chance(0.01));
        Self { scheduler: replica(proxy.kubeconfig()), proxy }
    }

    fn is(&self, identity: &str) -> bool {
        let claims = |call: &Call| call.body.text("/spec/holderIdentity") == identity;
        !self.proxy.calls(claims).is_empty()
    }
}

/// Ends each pod once it has run for its time, in one of the ways in which pods end.
struct Reaper {
    ran: Arc<Mutex<BTreeSet<String>>>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
    _watch: Watch,
}

impl Reaper {
    fn start(api: &Api) -> Self {
        let ran = Arc::new(Mutex::new(BTreeSet::new()));
        let deadlines = Arc::new(Mutex::new(HashMap::new()));
        let (seen, due) = (Arc::clone(&ran), Arc::clone(&deadlines));
        let watch = Watch::start(api, "/api/v1/pods", move |changes| {
            for change in changes {
                if let Change::Put(pod) = change
                    && pod.phase() == "Running"
                    && let Some(ms) = pod.annotation(RUNS_FOR_MS)
                    && seen.lock().unwrap().insert(pod.name().to_owned())
                {
                    let end = Instant::now() + Duration::from_millis(ms.parse().unwrap());
                    due.lock().unwrap().insert(pod.name().to_owned(), end);
                }
            }
        });
        let stop = Arc::new(AtomicBool::new(false));
        let (api, stopped) = (api.clone(), Arc::clone(&stop));
        let thread = thread::spawn(move || {
            while !stopped.load(SeqCst) {
                let is_due = |_: &String, end: &mut Instant| *end <= Instant::now();
                let due: Vec<_> = deadlines.lock().unwrap().extract_if(is_due).collect();
                for (name, end) in due {
                    if end_pod(&api, &name).is_err_and(|refusal| refusal.is_transient()) {
                        deadlines.lock().unwrap().insert(name, end);
                    }
                }
                sleep(Duration::from_millis(50));
            }
        });
        Self { ran, stop, thread: Some(thread), _watch: watch }
    }

    fn pods_run(&self) -> usize {
        self.ran.lock().unwrap().len()
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn end_pod(api: &Api, name: &str) -> Result<Value, Refusal> {
    let path = pod_path(name);
    let enter =
        |phase| api.try_patch(&format!("{path}/status"), &json!({"status": {"phase": phase}}));
    match name.bytes().last() {
        Some(b'0') => enter("Failed"),
        Some(b'1') => enter("Succeeded"),
        Some(b'2'..=b'5') => api.try_delete(&path, 30),
        _ => api.try_delete(&path, 0),
    }
}

fn random_pod(name: &str, random: &mut ChaCha8Rng) -> PodBuilder {
    let mut slice = || Ask::slice(random.random_range(500..12_000)).and("cpu", 1);
    let (first, second) = (slice(), slice());
    let pod = match random.random_range(0..10) {
        0 => pod(name, Ask::cards(random.random_range(1..=2))),
        1 => pod(name, first).container(second),
        2 => pod(name, first).init_container(second),
        3 => pod(name, first.and(Vendor::NVIDIA.cores, random.random_range(10..70))),
        4 => pod(name, Ask::cpus(random.random_range(1..8))),
        _ => pod(name, first),
    };
    // Some outlive a change of leader, so that the next one has holdings to rebuild.
    let lifetime = if random.random_bool(0.15) { 8000..20_000 } else { 0..1500 };
    pod.annotation(RUNS_FOR_MS, &random.random_range::<u64, _>(lifetime).to_string())
}

/// Deletes one pod that is not bound yet, as an impatient user would. Tells whether it could.
fn cancel_a_waiting_pod(api: &Api) -> bool {
    api.pods().iter().find(|pod| pod.node().is_none()).is_some_and(|pod| {
        let unchanged = json!({"preconditions": {"resourceVersion": pod.version()}});
        api.call(Method::DELETE, &pod_path(pod.name()), &unchanged).is_ok()
    })
}

/// Waits, for as long as there is progress, until so many pods have run.
fn await_pods_run(count: usize, cluster: &Cluster, reaper: &Reaper, mut meanwhile: impl FnMut()) {
    loop {
        let before = reaper.pods_run();
        if before >= count {
            return;
        }
        eventually(&format!("more than {before} of {count} pods have run"), || {
            meanwhile();
            assert_eq!(cluster.kubelet.faults(), [""; 0]);
            reaper.pods_run() > before
        });
    }
}

#[test]
fn no_card_is_given_twice_and_no_pod_is_lost() {
    let (kills, seed) = (setting("STOWAGE_CHAOS_KILLS", 2), setting("STOWAGE_SEED", 1));
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let gpu_node = |index| node(&format!("n{index}")).cards(CARDS_PER_NODE, 16_000);
    let nodes = (0..NODES).map(|index| gpu_node(index).offers("cpu", "16"));
    let mut cluster = Cluster::start(KubeletOptions { seed, ..KubeletOptions::default() }, nodes);
    let (api, account) = (cluster.api.clone(), cluster.account.api.clone());
    let reaper = Reaper::start(&api);
    let mut replicas = [(); 2].map(|()| Replica::start(&account, random.random()));
    let (mut cancelled, mut own_exits) = (0, 0);
    // A replica may end itself when it loses its lease. Its Deployment would restart it.
    let mut revive = |replicas: &mut [Replica; 2]| {
        for replica in replicas {
            if !replica.scheduler.is_running() {
                let log = replica.scheduler.log();
                assert!(!log.contains("panicked"), "{log}");
                own_exits += 1;
                *replica = Replica::start(&account, seed + own_exits);
            }
        }
    };

    for round in 0..kills {
        let names = (0..PODS_PER_KILL).map(|index| format!("r{round}-{index}"));
        let mut pods: Vec<_> = names.map(|name| random_pod(&name, &mut random)).collect();
        let later = pods.split_off(pods.len() / 2);
        // Without this the kills would all be over while most pods still waited.
        let earlier = (round.saturating_sub(1) * PODS_PER_KILL) as usize;
        await_pods_run(earlier.saturating_sub(cancelled), &cluster, &reaper, || {
            revive(&mut replicas)
        });
        let started = reaper.pods_run();
        api.create_all(pods);
        if round == kills / 2 {
            cluster.plane.restart_api_server();
        }
        eventually("the leader is at work", || {
            revive(&mut replicas);
            reaper.pods_run() >= started + 20
        });
        for replica in &replicas {
            replica.proxy.cut_watches(|call| call.follows("pods") || call.follows("nodes"));
        }
        api.create_all(later);
        cancelled += (0..3).filter(|_| cancel_a_waiting_pod(&api)).count();
        sleep(Duration::from_millis(random.random_range(0..1500)));

        let (mut identity, mut index) = (String::new(), None);
        eventually("a running replica leads", || {
            revive(&mut replicas);
            identity = cluster.await_leader(None);
            index = replicas.iter().position(|replica| replica.is(&identity));
            index.is_some()
        });
        let leader = &mut replicas[index.unwrap()];
        if round % 2 == 0 {
            leader.scheduler.kill();
            *leader = Replica::start(&account, random.random());
        } else {
            leader.scheduler.freeze();
            eventually("the standby has taken over", || {
                revive(&mut replicas);
                cluster.lease_holder().is_some_and(|holder| holder != identity)
            });
            sleep(Duration::from_millis(random.random_range(0..1500)));
            replicas[index.unwrap()].scheduler.thaw();
        }
        eventually("another replica leads", || {
            revive(&mut replicas);
            cluster.lease_holder().is_some_and(|holder| holder != identity)
        });
    }

    let expected = (kills * PODS_PER_KILL) as usize - cancelled;
    await_pods_run(expected, &cluster, &reaper, || revive(&mut replicas));
    eventually("all pods have ended", || api.pods().iter().all(Object::is_over));

    // Had anything leaked, these would not all fit.
    replicas.iter().for_each(|replica| replica.proxy.lift_all());
    let everything = Ask::cards(CARDS_PER_NODE as u64).and("cpu", 16);
    api.create_all((0..NODES).map(|index| pod(&format!("last-{index}"), everything.clone())));
    eventually("the whole cluster is free again", || {
        revive(&mut replicas);
        counts(&api.pods()) == (NODES as usize, 0)
    });
    cluster.assert_sound();
    println!(
        "{kills} leaders brought down, {expected} pods run, {cancelled} cancelled, {} binds \
         audited, {own_exits} replicas ended by themselves",
        cluster.auditor.binds()
    );
}
