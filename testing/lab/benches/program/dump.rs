//! `stowage simulate` on a dump of a large cluster, at a tenth and in full.
//!
//! A node and a running pod are copied from what the real `kubectl` prints for them.

use std::io::{BufWriter, Write};
use std::process::Command;
use std::time::Instant;

use serde_json::json;
use stowage_lab::*;
use tempfile::NamedTempFile;

use crate::stock::{self, Plugin};

const SIZES: [(&str, usize); 2] = [("in full", 5000), ("a tenth", 500)];
const PODS_PER_NODE: usize = 30;
const REPLICAS: usize = 50;

pub fn measure(rounds: usize) {
    let plane = stock::plane_with(1, Plugin::Counting);
    let kubelet = Kubelet::start(plane.api(), KubeletOptions::default());
    let running = pod("pod-0", Ask::nothing().and("cpu", "777m").and("memory", "1Gi"));
    plane.api().create(running.label("app", "app-0").spec(json!({"nodeName": "node-0"})));
    plane.api().create(stock::worker(0, Plugin::Counting));
    eventually("the pod runs", || plane.api().pod("pod-0").phase() == "Running");
    let forms = ["json", "yaml"].map(|format| Form::printed_by(&plane, format));
    drop((kubelet, plane));

    for form in forms {
        println!("  {}; {PODS_PER_NODE} running pods to a node, and one waiting", form.format);
        let dumps = SIZES.map(|(size, nodes)| (size, form.dump(nodes)));
        let mut figures = Figures::default();
        for (size, dump) in (0..rounds).flat_map(|_| &dumps) {
            let started = Instant::now();
            let mut command = Command::new(stowage_binary());
            let mut run = Process::spawn(command.arg("simulate").arg(dump.path()), 8);
            let peak = run.peak_resident_kib_at_exit();
            figures.add("s", size, started.elapsed().as_secs_f64());
            figures.add("MiB at the peak", size, peak as f64 / 1024.0);
            let bytes = dump.as_file().metadata().unwrap().len();
            figures.add("MiB of input", size, (bytes >> 20) as f64);
            assert!(run.wait_for_exit().success());
            let is_placed = |line: &str| line.contains("/worker-0") && line.contains("running");
            assert!(run.log().lines().any(is_placed));
        }
        figures.print();
    }
}

/// The items of a `List` in one format.
struct Form {
    format: &'static str,
    node: String,
    running: String,
    waiting: String,
    running_uid: String,
}

impl Form {
    fn printed_by(plane: &ControlPlane, format: &'static str) -> Self {
        let item = |object| {
            let text = plane.kubectl(&["get", object, "--output", format]);
            let (first, others) =
                if format == "json" { ("        ", "        ") } else { ("- ", "  ") };
            format!("{first}{}", text.trim_end().replace('\n', &format!("\n{others}")))
        };
        Self {
            format,
            node: item("node/node-0"),
            running: item("pod/pod-0"),
            waiting: item("pod/worker-0"),
            running_uid: plane.api().pod("pod-0").uid().to_owned(),
        }
    }

    fn dump(&self, nodes: usize) -> NamedTempFile {
        let replica = |index: usize| {
            let app = index / REPLICAS;
            (self.running.replace(&self.running_uid, &format!("uid-{index:032}")))
                .replace("pod-0", &format!("pod-{index}"))
                .replace("app-0", &format!("app-{app}"))
                .replace("777m", &format!("{}m", 500 + app))
                .replace("node-0", &stock::node_name(index % nodes))
        };
        let all_nodes =
            (0..nodes).map(|index| self.node.replace("node-0", &stock::node_name(index)));
        let (opening, separator, closing) = match self.format {
            "json" => (
                "{\n    \"apiVersion\": \"v1\",\n    \"items\": [",
                ",",
                "    ],\n    \"kind\": \"List\"\n}",
            ),
            _ => ("apiVersion: v1\nitems:", "", "kind: List"),
        };
        let file = NamedTempFile::new().unwrap();
        let mut out = BufWriter::new(file.reopen().unwrap());
        writeln!(out, "{opening}").unwrap();
        for item in all_nodes.chain((0..nodes * PODS_PER_NODE).map(replica)) {
            writeln!(out, "{item}{separator}").unwrap();
        }
        writeln!(out, "{}\n{closing}", self.waiting).unwrap();
        out.flush().unwrap();
        file
    }
}
