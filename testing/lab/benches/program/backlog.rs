//! How fast a backlog clears: nodes and pods exist before the scheduler starts.

use std::thread;
use std::time::{Duration, Instant};

use http::Method;
use serde_json::json;
use stowage_lab::*;

use crate::contender::{Contender, peak_mib};
use crate::stock::{self, Plugin};

const RATE: &str = "pods/s, from the first bind to the last";
const SERVER_S_CPU: &str = "the same for the API server and etcd";
/// As many as Stowage has Bindings in flight.
const CONNECTIONS: usize = 32;

pub struct Backlog {
    pub nodes: usize,
    pub pods: usize,
    pub plugin: Plugin,
}

impl Backlog {
    pub fn compare(&self, rounds: usize) {
        println!("  {} nodes, {} pods", self.nodes, self.pods);
        let mut figures = Figures::default();
        for _ in 0..rounds {
            self.schedule(Contender::Stowage, &mut figures);
            // kube-scheduler knows nothing of slices.
            if matches!(self.plugin, Plugin::Counting | Plugin::DraDriver) {
                self.schedule(Contender::KubeScheduler, &mut figures);
            }
            if self.plugin == Plugin::Counting {
                self.only_post_bindings(&mut figures);
            } else if self.plugin == Plugin::Locking {
                self.only_serve_pods(&mut figures);
            }
        }
        figures.print();
    }

    fn stocked_for(&self, contender: Contender) -> ControlPlane {
        let plane = stock::plane_with(self.nodes, self.plugin);
        if self.plugin == Plugin::DraDriver {
            plane
                .api()
                .create_all((0..self.pods).map(|index| dra::claim(&stock::worker_name(index), 1)));
        }
        let pods = (0..self.pods).map(|index| contender.claim(stock::worker(index, self.plugin)));
        plane.api().create_all(pods);
        plane
    }

    fn schedule(&self, contender: Contender, figures: &mut Figures) {
        let plane = self.stocked_for(contender);
        let options = KubeletOptions { longest_pause: Duration::ZERO, ..KubeletOptions::default() };
        let _unlocks =
            (self.plugin == Plugin::Locking).then(|| Kubelet::start(plane.api(), options));
        let binds = BindLog::start(plane.api());
        let stocking = plane.cpu_time();
        let (started, scheduler) = (Instant::now(), contender.start(&plane, 0));
        let times = binds.await_count(self.pods);
        let (events, finished) = self.await_events(plane.api());

        let name = contender.name();
        let per_pod = |time: Duration| 1000.0 * time.as_secs_f64() / self.pods as f64;
        figures.add(RATE, name, rate(&times));
        figures.add("s from its start to its last event", name, (finished - started).as_secs_f64());
        figures.add(
            "CPU ms a pod, from its start to its last event",
            name,
            per_pod(scheduler.cpu_time()),
        );
        figures.add(SERVER_S_CPU, name, per_pod(plane.cpu_time() - stocking));
        figures.add("MiB at the peak", name, peak_mib(&scheduler));
        figures.add("events written", name, events as f64);
    }

    /// Waits until every pod has an event or none has come for a while. Returns how many there
    /// are, and since when.
    fn await_events(&self, api: &Api) -> (usize, Instant) {
        let count = || api.count_events();
        let (mut events, mut since) = (count(), Instant::now());
        while events < self.pods && since.elapsed() < Duration::from_secs(2) {
            thread::sleep(Duration::from_millis(200));
            let now = count();
            if now > events {
                (events, since) = (now, Instant::now());
            }
        }
        (events, since)
    }

    /// The most that the nodes take, with no scheduler: each has a pod that is bound and has the lock already.
    fn only_serve_pods(&self, figures: &mut Figures) {
        let plane = stock::plane_with(self.nodes, self.plugin);
        let (api, record) = (plane.api(), "GPU-0,NVIDIA,10000,0:;");
        api.create_all((0..self.nodes).map(|index| {
            let (name, node) = (stock::worker_name(index), stock::node_name(index));
            api.annotate(
                &node_path(&node),
                NODE_LOCK,
                Some(&format!("2026-01-01T00:00:00Z,default,{name}")),
            );
            let pod = stock::worker(index, self.plugin)
                .spec(json!({"nodeName": node}))
                .annotation(BIND_PHASE, "allocating");
            pod.annotation(Vendor::NVIDIA.allocated, record)
                .annotation(Vendor::NVIDIA.to_allocate, record)
        }));
        let kubelets = Kubelet::start(
            api,
            KubeletOptions { longest_pause: Duration::ZERO, ..KubeletOptions::default() },
        );
        let (started, cpu_before) = (Instant::now(), plane.cpu_time());
        eventually("all pods are served", || kubelets.grants().len() == self.nodes);
        let name = "only the nodes' requests";
        figures.add(RATE, name, self.nodes as f64 / started.elapsed().as_secs_f64());
        figures.add(
            SERVER_S_CPU,
            name,
            1000.0 * (plane.cpu_time() - cpu_before).as_secs_f64() / self.nodes as f64,
        );
    }

    /// The most that the API server takes: no watch, no decision and no event.
    fn only_post_bindings(&self, figures: &mut Figures) {
        let plane = self.stocked_for(Contender::Stowage);
        let (api, binds) = (plane.api(), BindLog::start(plane.api()));
        let bind = |index: usize| {
            let (pod, node) = (stock::worker_name(index), stock::node_name(index % self.nodes));
            let binding = json!({"metadata": {"name": pod}, "target": {"name": node}});
            api.raw(Method::POST, &format!("{}/binding", pod_path(&pod)), &binding).unwrap();
        };
        thread::scope(|scope| {
            for first in 0..CONNECTIONS {
                scope.spawn(move || (first..self.pods).step_by(CONNECTIONS).for_each(bind));
            }
        });
        figures.add(RATE, "only Bindings", rate(&binds.await_count(self.pods)));
    }
}

fn rate(times: &[Instant]) -> f64 {
    (times.len() - 1) as f64 / (times[times.len() - 1] - times[0]).as_secs_f64()
}
