//! Lists and watches a real API server's pods with this crate and with the libraries that could
//! replace it, and prints what each costs.
//!
//! `cargo bench -p stowage-client --bench pod_list` creates `STOWAGE_BENCH_PODS` pods, or 50,000.
//! Each contender runs in a process of its own and drops every pod that it has parsed, so the
//! figures are those of the transport alone.

#![allow(clippy::unwrap_used)]

use std::borrow::Cow;
use std::env;
use std::hint::black_box;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_pb::api::core::v1::PodList;
use k8s_pb::apimachinery::pkg::runtime::Unknown;
use kube::api::{ListParams, ObjectMeta};
use kube::core::NamespaceResourceScope;
use kube::runtime::watcher;
use prost::Message;
use serde::Deserialize;
use serde_json::json;
use stowage_api::objects::{Object, ObjectKind, Pod};
use stowage_client::{Api, Reflector, WatchEvent, collection};
use stowage_lab::{Ask, ControlPlane, PodBuilder, Process, eventually_within, pod, pod_path};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// "Cached" is a list from the API server's cache, as at a start, and "paged" a consistent one.
/// kube's streaming lists are missing because they need a newer etcd than the lab's.
const CONTENDERS: [&str; 7] = [
    "reflector, cached",
    "reflector, paged",
    "Api::list, paged",
    "kube, cached",
    "kube, paged",
    "k8s-pb, cached",
    "k8s-pb, paged",
];
const WATCHERS: [&str; 2] = ["reflector, paged", "kube, paged"];
const UPDATES: usize = 5000;
/// Set in a contender's process.
const CONTENDER: &str = "STOWAGE_BENCH_CONTENDER";
const PATIENCE: Duration = Duration::from_secs(300);

fn main() {
    match env::var(CONTENDER) {
        Ok(contender) => contend(&contender),
        Err(_) => stowage_lab::run_bench_parts(&[("list", &lists), ("watch", &watches)]),
    }
}

fn setting(variable: &str, default: usize) -> usize {
    env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

fn lists() {
    let pods = setting("STOWAGE_BENCH_PODS", 50_000);
    let plane = plane_with(pods);
    println!("  {pods} pods");
    compare(&CONTENDERS, |contender| {
        let (started, before) = (Instant::now(), plane.cpu_time());
        let process = start_and_list(&plane, contender, pods);
        [
            ("s", started.elapsed().as_secs_f64()),
            ("CPU s", process.cpu_time().as_secs_f64()),
            ("API server and etcd CPU s", (plane.cpu_time() - before).as_secs_f64()),
            ("peak MiB", process.peak_resident_kib() as f64 / 1024.0),
        ]
    });
}

/// The API server's figure includes the writes themselves.
fn watches() {
    let plane = plane_with(UPDATES);
    println!("  {UPDATES} updates");
    let mut run = 0;
    compare(&WATCHERS, |contender| {
        let process = start_and_list(&plane, contender, UPDATES);
        let (own, server) = (process.cpu_time(), plane.cpu_time());
        run += 1;
        for index in 0..UPDATES {
            plane.api().annotate(&pod_path(&pod_name(index)), "run", Some(&run.to_string()));
        }
        eventually_within(PATIENCE, "all updates arrive", || process.log().contains("updated"));
        [
            ("CPU s", (process.cpu_time() - own).as_secs_f64()),
            ("API server and etcd CPU s", (plane.cpu_time() - server).as_secs_f64()),
        ]
    });
}

/// Lets the contenders take turns, and prints the median and the range of each figure.
fn compare<const N: usize>(
    contenders: &[&str],
    mut measure: impl FnMut(&str) -> [(&'static str, f64); N],
) {
    let rounds = setting("STOWAGE_BENCH_ROUNDS", 3);
    let mut runs = vec![Vec::new(); contenders.len()];
    for _ in 0..rounds {
        for (contender, runs) in contenders.iter().zip(&mut runs) {
            runs.push(measure(contender));
        }
    }
    println!("  median (least to most) of {rounds} runs");
    for (contender, runs) in contenders.iter().zip(runs) {
        let columns = (0..N).map(|column| {
            let mut figures: Vec<f64> = runs.iter().map(|run| run[column].1).collect();
            figures.sort_by(f64::total_cmp);
            let [least, median, most] = [0, rounds / 2, rounds - 1].map(|at| figures[at]);
            format!("{median:.2} ({least:.2} to {most:.2}) {}", runs[0][column].0)
        });
        println!("  {contender:18} {}", Vec::from_iter(columns).join("; "));
    }
}

fn plane_with(pods: usize) -> ControlPlane {
    let plane = ControlPlane::start();
    plane.api().create_all((0..pods).map(bound_pod));
    plane
}

fn pod_name(index: usize) -> String {
    format!("app-{}-{index}", index / 50)
}

fn bound_pod(index: usize) -> PodBuilder {
    pod(&pod_name(index), Ask::cards(1).and("cpu", "500m").and("memory", "512Mi"))
        .label("app", &format!("app-{}", index / 50))
        .spec(json!({"nodeName": format!("node-{}", index / 30)}))
}

fn start_and_list(plane: &ControlPlane, contender: &str, pods: usize) -> Process {
    let mut command = Command::new(env::current_exe().unwrap());
    command.env(CONTENDER, contender).env("KUBECONFIG", plane.kubeconfig());
    let process = Process::spawn(&mut command, 20);
    eventually_within(PATIENCE, "the list ends", || process.log().contains('\n'));
    assert_eq!(process.log().trim(), format!("{pods} pods"), "{contender}");
    process
}

/// Counts a contender's pods, and tells the parent when the list and the updates are complete.
#[derive(Default)]
struct Progress {
    pods: usize,
    has_listed: bool,
}

impl Progress {
    fn count<T>(&mut self, pod: T) {
        black_box(pod);
        self.pods += 1;
        if self.has_listed && self.pods == UPDATES {
            println!("updated");
        }
    }

    fn end_list(&mut self) {
        println!("{} pods", self.pods);
        *self = Self { pods: 0, has_listed: true };
    }
}

fn contend(contender: &str) {
    let (name, mode) = contender.split_once(", ").unwrap();
    let (cached, progress) = (mode == "cached", Progress::default());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        match name {
            "reflector" => with_reflector(cached, progress).await,
            "Api::list" => with_json_list(progress).await,
            "kube" => with_kube(cached, progress).await,
            _ => with_generated_types(cached, progress).await,
        }
    });
    // The parent reads this process's figures, and then ends it.
    std::thread::sleep(PATIENCE);
}

async fn connect() -> Api {
    Api::connect(env::var_os("KUBECONFIG").map(PathBuf::from)).await.unwrap()
}

async fn with_reflector(cached: bool, mut progress: Progress) {
    let (sender, mut events) = tokio::sync::mpsc::channel(512);
    let reflector = Reflector::new(connect().await, ObjectKind::Pod, sender, |_, event| event);
    tokio::spawn(if cached { reflector.starting_from_cache() } else { reflector }.run());
    while let Some(event) = events.recv().await {
        match event {
            WatchEvent::Present(pod) => progress.count(pod),
            WatchEvent::ListEnds(_) => progress.end_list(),
            _ => {}
        }
    }
}

async fn with_json_list(mut progress: Progress) {
    let each = |json: &str| {
        progress.count(Object::from_json(ObjectKind::Pod, json).unwrap());
        Ok(())
    };
    connect().await.list(&collection(ObjectKind::Pod, ""), None, each).await.unwrap();
    progress.end_list();
}

async fn with_kube(cached: bool, mut progress: Progress) {
    let api = kube::Api::<SlimPod>::all(kube::Client::try_default().await.unwrap());
    let mut config = watcher::Config::default();
    if cached {
        // With a page size, kube would not ask for the cache.
        config = watcher::Config { page_size: None, ..config.any_semantic() };
    }
    let mut events = std::pin::pin!(watcher(api, config));
    while let Some(event) = events.next().await {
        match event.unwrap() {
            watcher::Event::InitApply(slim) | watcher::Event::Apply(slim) => {
                progress.count(slim.pod);
            }
            watcher::Event::InitDone => progress.end_list(),
            _ => {}
        }
    }
}

/// kube's client with k8s-pb's types. Converting those to our own is left out, in their favour.
async fn with_generated_types(cached: bool, mut progress: Progress) {
    let client = kube::Client::try_default().await.unwrap();
    let pods = kube::core::Request::new(collection(ObjectKind::Pod, ""));
    let params = ListParams::default();
    let mut params = if cached { params.match_any() } else { params.limit(500) };
    loop {
        let mut request = pods.list(&params).unwrap().map(kube::client::Body::from);
        let protobuf = "application/vnd.kubernetes.protobuf".parse().unwrap();
        request.headers_mut().insert(http::header::ACCEPT, protobuf);
        let body = client.send(request).await.unwrap().into_body().collect_bytes().await.unwrap();
        let envelope = Unknown::decode(body.strip_prefix(b"k8s\0").unwrap()).unwrap();
        drop(body);
        let page = PodList::decode(envelope.raw()).unwrap();
        page.items.into_iter().for_each(|pod| progress.count(pod));
        params.continue_token = page.metadata.and_then(|meta| meta.r#continue);
        if params.continue_token.as_deref().is_none_or(str::is_empty) {
            return progress.end_list();
        }
    }
}

/// Our own pod type for kube, with no more of kube's metadata than the watcher needs.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Box<Pod>")]
struct SlimPod {
    pod: Box<Pod>,
    meta: ObjectMeta,
}

impl From<Box<Pod>> for SlimPod {
    fn from(pod: Box<Pod>) -> Self {
        let resource_version = Some(pod.metadata.resource_version.to_string());
        Self { pod, meta: ObjectMeta { resource_version, ..ObjectMeta::default() } }
    }
}

impl kube::Resource for SlimPod {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Pod".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "pods".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
