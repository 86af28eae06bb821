//! `stowage simulate` as a user or a script runs it.

#![allow(clippy::unwrap_used)]

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The exit status, standard output and standard error.
fn simulate(arguments: &[&str], input: Stdio) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stowage"));
    let output = command
        .current_dir(repository())
        .arg("simulate")
        .args(arguments)
        .stdin(input)
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn on_text(text: &str, flags: &[&str]) -> (i32, String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    simulate(&[&["-"], flags].concat(), File::open(&file).unwrap().into())
}

#[test]
fn the_readme_shows_what_its_first_command_prints() {
    let (status, table, warnings) = simulate(&["examples/ai-cluster"], Stdio::null());
    assert_eq!((status, &*warnings), (0, ""));
    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    let shown = readme.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    for line in shown.lines().filter(|line| *line != "...") {
        assert!(table.lines().any(|printed| printed == line), "{line:?} is not in\n{table}");
    }
}

#[test]
fn the_examples_end_as_their_comments_say() {
    for (example, summary) in [
        ("gangs", "12 pods on 3 nodes: 3 running, 2 finished, 7 waiting"),
        ("quota", "9 pods on 1 node: 4 running, 3 waiting, 2 evicted"),
        ("preemption", "5 pods on 1 node: 3 running, 2 evicted"),
        ("numa", "3 pods on 1 node: 2 running, 1 waiting"),
    ] {
        let (status, table, warnings) = simulate(&[&format!("examples/{example}")], Stdio::null());
        assert_eq!((status, table.lines().last(), &*warnings), (0, Some(summary), ""));
    }
}

#[test]
fn the_page_on_claims_shows_what_its_example_prints() {
    let (_, table, _) = simulate(&["examples/claims"], Stdio::null());
    let page = std::fs::read_to_string(repository().join("docs/dra.md")).unwrap();
    let shown = page.split("...\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(table.contains(shown), "{table}");
}

#[test]
fn the_table_shows_cpusets_and_numa_nodes() {
    let (_, table, _) = simulate(&["examples/numa"], Stdio::null());
    let rows: Vec<String> =
        table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for row in [
        "default/serve gpu-1 4-5,12-13 1 (4 cpu, 16Gi memory)",
        "default/tokenize gpu-1 shared 0 (3500m cpu, 8Gi memory)",
    ] {
        assert!(rows.iter().any(|own| own == row), "{table}");
    }
}

#[test]
fn json_has_the_promised_fields_and_is_the_same_every_time() {
    let input = r#"
kind: Node
metadata: {name: n1, annotations: {hami.io/node-nvidia-register: "GPU-0,10,16000,100,NVIDIA A10,0,true:"}}
---
kind: Service
---
kind: Pod
metadata: {name: a}
spec: {containers: [{resources: {limits: {nvidia.com/gpumem: 3000, nvidia.com/gpucores: 30}}}]}"#;
    let (status, printed, notes) = on_text(input, &["-o", "json"]);
    assert_eq!((status, &*notes), (0, "skipped: 1 Service\n"));
    let annotations = json!({
        "hami.io/vgpu-devices-allocated": "GPU-0,NVIDIA,3000,30:;",
        "hami.io/vgpu-devices-to-allocate": "GPU-0,NVIDIA,3000,30:;",
        "hami.io/vgpu-node": "n1",
        "hami.io/vgpu-time": "1767225600",
        "hami.io/bind-time": "1767225600",
        "hami.io/bind-phase": "allocating",
    });
    let pod = json!({
        "namespace": "default", "name": "a", "state": "running", "node": "n1", "boundAtSeconds": 0,
        "endedAtSeconds": null, "annotations": annotations, "claims": [], "message": null,
    });
    assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), json!({"pods": [pod]}));
}

#[test]
fn bad_usage_and_unreadable_input_exit_with_2_and_print_no_result() {
    let too_many = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: d}, spec: {replicas: 2000000000}}";
    let failures = [
        (simulate(&["no-such-file.yaml"], Stdio::null()), "error: no-such-file.yaml: No such file"),
        (simulate(&["-", "--policy", "best"], Stdio::null()), "possible values"),
        (on_text("kind: Pod\nspec: a: b\n", &[]), "error: standard input:2: "),
        (on_text(too_many, &[]), "more than 1,000,000 pods"),
    ];
    for ((status, result, message), expected) in failures {
        assert_eq!((status, &*result), (2, ""));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn an_unknown_field_is_named_in_a_refusal_or_a_warning() {
    let input = "{kind: Node, metadata: {name: n}}
---
{kind: Pod, metadata: {name: typo}, spec: {nodeselector: {pool: none}}}
---
{kind: Pod, metadata: {name: newer}, spec: {teleport: true}}";
    let (status, table, warnings) = on_text(input, &[]);
    assert!(status == 0 && table.contains("unknown field `spec.nodeselector`"), "{table}");
    assert_eq!(warnings, "warning: Pod default/newer: ignored the unknown field `spec.teleport`\n");
}

#[test]
fn a_file_past_the_size_limit_is_refused_without_being_read() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(5 << 30).unwrap();
    let (status, _, message) = simulate(&[file.path().to_str().unwrap()], Stdio::null());
    assert!(status == 2 && message.contains("larger than the limit of 4096 MiB"), "{message}");
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let (_, table, _) =
        on_text(r#"{"kind": "Pod", "metadata": {"name": "a\u001b[2J\tb\nc"}}"#, &[]);
    assert!(table.contains(r"default/a\u{1b}[2J\tb\nc") && !table.contains('\u{1b}'), "{table}");
}
