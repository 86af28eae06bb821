//! What `cargo xtask lab` runs: a cluster to try Stowage on, until it is interrupted.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::{env, io};

use serde_json::json;
use stowage_lab::*;
use tokio::signal::unix::{SignalKind, signal};

/// Set for the process that does the work.
const SUPERVISED: &str = "STOWAGE_LAB_SUPERVISED";

/// Each kind of node: its name, how many there are, and the number and MiB of its cards.
const FLEET: [(&str, usize, usize, u64); 2] = [("train", 2, 8, 81_920), ("serve", 2, 2, 23_028)];

/// Enough for Deployments, Jobs and namespaces to behave as they do in any cluster.
const CONTROLLERS: [&str; 8] = [
    "deployment-controller",
    "disruption-controller",
    "garbage-collector-controller",
    "job-controller",
    "namespace-controller",
    "replicaset-controller",
    "serviceaccount-controller",
    "statefulset-controller",
];

fn main() -> io::Result<ExitCode> {
    let arguments: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    match &arguments[..] {
        [binary, chart] if env::var_os(SUPERVISED).is_some() => serve(binary, chart),
        [_, _] => supervise(&arguments),
        _ => {
            eprintln!("Usage: stowage-lab STOWAGE_BINARY CHART, or simply: cargo xtask lab");
            Ok(ExitCode::from(2))
        }
    }
}

/// Runs the lab in a process group that Ctrl-C does not reach, so that its parts stop in order.
/// Its standard input closes when we are interrupted, and also when we are killed.
fn supervise(arguments: &[PathBuf]) -> io::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let (mut interrupt, mut child_ended) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::child())?);
        let mut lab = Command::new(env::current_exe()?);
        lab.args(arguments).env(SUPERVISED, "").stdin(Stdio::piped()).process_group(0);
        let mut lab = lab.spawn()?;
        tokio::select! {
            _ = interrupt.recv() => eprintln!("\nStopping"),
            _ = child_ended.recv() => {}
        }
        drop(lab.stdin.take());
        Ok(if lab.wait()?.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
}

/// Runs the lab until standard input closes.
fn serve(binary: &Path, chart: &Path) -> io::Result<ExitCode> {
    eprintln!("Starting etcd and the API server");
    let plane = ControlPlane::start();
    plane.api().create_all(nodes());
    let _kubelet = Kubelet::start(plane.api(), KubeletOptions::default());

    eprintln!("Installing the chart");
    let mut release = Release::new(&plane, chart, "stowage");
    release.apply(json!({})).map_err(io::Error::other)?;
    let _stowage = ["webhook", "scheduler"].map(|component| release.start(binary, component));
    let _kubernetes = (plane.controller_manager(&CONTROLLERS), plane.kube_scheduler(json!({})));

    welcome(&plane, binary)?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(ExitCode::SUCCESS)
}

fn nodes() -> impl Iterator<Item = NodeBuilder> {
    FLEET.into_iter().flat_map(|(pool, nodes, cards, mib)| {
        (1..=nodes).map(move |number| {
            let name = format!("{pool}-{number}");
            let mut cards = Card::row(cards, mib);
            for (index, card) in cards.iter_mut().enumerate() {
                (card.id, card.slots) = (format!("GPU-{name}-{index}"), 10);
            }
            node(&name).label("pool", pool).registers(Vendor::NVIDIA, &cards, RegisterForm::Json)
        })
    })
}

fn welcome(plane: &ControlPlane, binary: &Path) -> io::Result<()> {
    let quoted = |path: &Path| format!("'{}'", path.display().to_string().replace('\'', r"'\''"));
    let (kubernetes, stowage) = (programs::folder()?, binary.parent().unwrap_or(binary));
    eprintln!(
        "\nThe lab is up. Its cards are made up, and its pods run no programs. In another shell:\n"
    );
    println!("export KUBECONFIG={}", quoted(&plane.kubeconfig()));
    println!("export PATH={}:{}:\"$PATH\"", quoted(stowage), quoted(&kubernetes));
    eprintln!("kubectl apply -f examples/lab\nkubectl get pods -o wide");
    eprintln!("\nThe console is at http://127.0.0.1:10252, unless that port was taken.");
    eprintln!("Ctrl-C stops it and removes its files.");
    Ok(())
}
