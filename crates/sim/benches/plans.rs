//! The time that each `stowage plan` takes at 5,000 nodes, after loading.

use std::error::Error;
use std::time::Instant;

use serde_json::{Value, json};
use stowage_api::config::Config;
use stowage_api::file::Source;
use stowage_api::{Translator, profile};
use stowage_sim::manifest::{Manifests, SIZE_LIMIT};
use stowage_sim::{fit, simulate};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const NODES: usize = 5000;

fn main() -> Result<(), Box<dyn Error>> {
    let config = Config::default();
    let translator = Translator::new(profile::load(&[], &config)?, &config)?.planning_moves();
    let cluster = Value::from_iter((0..NODES).flat_map(node_with_pods));
    let load = || Ok::<_, Box<dyn Error>>(simulate(&translator, read(&cluster)?)?.scheduler);
    let report = |what: String, start: Instant| {
        println!("{what:<50}{:>6.2} s", start.elapsed().as_secs_f64())
    };

    for (name, limits) in [
        ("whole cards", json!({"nvidia.com/gpu": 1})),
        ("slices", json!({"nvidia.com/gpumem": 8000, "nvidia.com/gpucores": 30})),
    ] {
        let pod = json!({"kind": "Pod", "metadata": {"name": "more"}, "spec": {"containers": [{"resources": {"limits": limits}}]}});
        let (scheduler, file, start) = (load()?, read(&pod)?, Instant::now());
        report(
            format!(
                "fit: {} {name}",
                fit(&translator, scheduler, Manifests::default(), file)?.fits
            ),
            start,
        );
    }
    let drained = Vec::from_iter((0..100).map(|at| format!("n{at}").into()));
    let (scheduler, start) = (load()?, Instant::now());
    let plan = scheduler.plan_drain(&drained).map_err(|name| format!("there is no node {name}"))?;
    report(format!("drain: {} moves off {} nodes", plan.moves.len(), drained.len()), start);
    let (scheduler, start) = (load()?, Instant::now());
    let plan = scheduler.plan_repack();
    report(
        format!("repack: {} moves free {} nodes", plan.moves.len(), plan.freed_nodes.len()),
        start,
    );
    Ok(())
}

fn read(objects: &Value) -> Result<Manifests, Box<dyn Error>> {
    let mut manifests = Manifests::default();
    manifests.add(&Source::read(
        "input".to_owned(),
        objects.to_string().as_bytes(),
        SIZE_LIMIT,
    )?)?;
    Ok(manifests)
}

/// A node of 8 cards in one of three zones, with a slice on each of 0 to 8 of them.
fn node_with_pods(at: usize) -> impl Iterator<Item = Value> {
    let cards: String =
        (0..8).map(|card| format!("G{at}-{card},10,80000,100,NVIDIA H100,0,true:")).collect();
    let labels = json!({"topology.kubernetes.io/zone": format!("z{}", at % 3)});
    let node = json!({"kind": "Node", "metadata": {"name": format!("n{at}"), "labels": labels, "annotations": {"hami.io/node-nvidia-register": cards}}});
    let pod = move |card: usize| {
        let memory = 20_000 * (1 + (at + card) % 4);
        let record =
            json!({"hami.io/vgpu-devices-allocated": format!("G{at}-{card},NVIDIA,{memory},20:;")});
        let containers = json!([{"resources": {"limits": {"nvidia.com/gpumem": memory, "nvidia.com/gpucores": 20}}}]);
        json!({"kind": "Pod", "metadata": {"name": format!("p{at}-{card}"), "annotations": record}, "spec": {"nodeName": format!("n{at}"), "containers": containers}})
    };
    [node].into_iter().chain((0..at * 7 % 9).map(pod))
}
