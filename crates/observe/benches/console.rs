//! Measures what the console costs, on the scheduler's thread and for whole pages. Each figure is
//! the median of five runs. `STOWAGE_NODES` changes the size of the cluster, which has 8 cards and
//! 30 pods on each node.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, to_bytes};
use axum::http::Request;
use serde_json::{Value, json};
use stowage_api::config::Config;
use stowage_api::file::Source;
use stowage_api::{Translator, profile};
use stowage_core::model::ObjectKey;
use stowage_core::{Event, Scheduler};
use stowage_observe::{Role, SnapshotChannel, console, report};
use stowage_sim::manifest::Manifests;
use tower::ServiceExt;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RUNS: usize = 5;
const TEAMS: usize = 30;
/// This is longer than a snapshot is cached, so that every page has to take a new one.
const PAUSE: Duration = Duration::from_millis(600);
const PAGES: [&str; 4] = ["/", "/node?name=gpu-7", "/waiting", "/search?q=app-17"];

fn main() -> Result<(), Box<dyn Error>> {
    let nodes = std::env::var("STOWAGE_NODES").map_or(Ok(5000), |text| text.parse())?;
    let config = Config::default();
    let translator = Arc::new(Translator::new(profile::load(&[], &config)?, &config)?);
    let mut manifests = Manifests::default();
    manifests.add(&Source { name: "cluster".to_owned(), text: cluster(nodes).to_string() })?;
    let scheduler = &mut stowage_sim::simulate(&translator, manifests)?.scheduler;

    let (first, snapshot) = timed(|| scheduler.snapshot());
    let pods: usize = snapshot.nodes.iter().map(|node| node.pods.len()).sum();
    println!("{nodes} nodes, {pods} pods placed, {} waiting", snapshot.waiting.len());
    print("first snapshot, once", vec![first]);
    for (case, name) in [("explaining a pod", "large-0"), ("explaining a large gang", "gang-0")] {
        let key = ObjectKey::new("late", name);
        let mut explain = || report::explanation_of(scheduler, translator.profiles(), &key, None);
        let found = report::explain(translator.profiles(), explain().ok_or("no such pod")?);
        let case = format!("{case}, {} remedies", found.remedies.len());
        print(&case, (0..RUNS).map(|_| timed(&mut explain).0).collect());
    }
    let after_changes = |run: usize| {
        for assigned in snapshot.nodes.iter().take(100).filter_map(|node| node.pods.get(run)) {
            scheduler.handle(Event::PodGone(assigned.pod.uid.clone()));
        }
        timed(|| scheduler.snapshot()).0
    };
    print("snapshot after 100 nodes changed", (0..RUNS).map(after_changes).collect());
    tokio::runtime::Runtime::new()?.block_on(pages(scheduler, translator))
}

async fn pages(
    scheduler: &mut Scheduler,
    translator: Arc<Translator>,
) -> Result<(), Box<dyn Error>> {
    let (channel, mut snapshot_server) = SnapshotChannel::open(translator, Role::Simulation);
    let router = console::router(channel, Vec::new());
    let visit = async move {
        for page in PAGES {
            let (mut times, mut size) = (Vec::new(), 0);
            for _ in 0..RUNS {
                tokio::time::sleep(PAUSE).await;
                let request = Request::get(page).header("host", "localhost").body(Body::empty())?;
                let start = Instant::now();
                let response = router.clone().oneshot(request).await?;
                assert!(response.status().is_success());
                size = to_bytes(response.into_body(), usize::MAX).await?.len();
                times.push(start.elapsed());
            }
            print(&format!("page {page}, {} KiB", size / 1024), times);
        }
        Ok(())
    };
    let answer = async {
        while let Some(request) = snapshot_server.next().await {
            request.answer(scheduler);
        }
    };
    tokio::join!(visit, answer).0
}

fn cluster(nodes: usize) -> Value {
    let node = |number: usize| {
        let card = |index| format!("GPU-{number}-{index},10,80000,100,NVIDIA A100,0,true:");
        let annotations =
            json!({"hami.io/node-nvidia-register": (0..8).map(card).collect::<String>()});
        json!({
            "kind": "Node", "metadata": {"name": format!("gpu-{number}"), "annotations": annotations},
            "status": {"allocatable": {"cpu": 128, "memory": "1Ti"}},
        })
    };
    let pending_work = |namespace: &str,
                        name: &str,
                        pods: usize,
                        memory: usize,
                        annotations: Value| {
        let limits = json!({"cpu": 2, "memory": "8Gi", "nvidia.com/gpumem": memory, "nvidia.com/gpucores": 10});
        let spec = json!({"containers": [{"resources": {"limits": limits}}]});
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment",
            "metadata": {"namespace": namespace, "name": name},
            "spec": {"replicas": pods, "template": {"metadata": {"annotations": annotations}, "spec": spec}},
        })
    };
    let spread = json!({"hami.io/node-scheduler-policy": "spread", "hami.io/gpu-scheduler-policy": "spread"});
    let team =
        |at| pending_work(&format!("team-{at}"), "app", nodes, 10_000 + 300 * at, spread.clone());
    let members = nodes.min(1024);
    let gang = json!({
        "gang.scheduling.koordinator.sh/name": "gang",
        "gang.scheduling.koordinator.sh/min-available": members.to_string(),
    });
    let late = [
        pending_work("late", "large", 100, 79_000, json!({})),
        pending_work("late", "gang", members, 79_000, gang),
    ];
    (0..nodes).map(node).chain((0..TEAMS).map(team)).chain(late).collect()
}

fn timed<T>(work: impl FnOnce() -> T) -> (Duration, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed(), result)
}

fn print(case: &str, mut times: Vec<Duration>) {
    times.sort();
    println!("{case:<45}{:>9.1} ms", times[times.len() / 2].as_secs_f64() * 1000.0);
}
