//! `stowage replay` as a user or a script runs it.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

const NODES: &str = "examples/replay/nodes.csv";
const PODS: &str = "examples/replay/pods.csv";

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The exit status, standard output and standard error.
fn replay(arguments: &[&str]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stowage"));
    let output = command.current_dir(repository()).arg("replay").args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn on_example(flags: &[&str]) -> (i32, String, String) {
    replay(&[&["--nodes", NODES, "--pods", PODS], flags].concat())
}

#[test]
fn the_docs_show_what_their_command_prints() {
    let page = fs::read_to_string(repository().join("docs/packing.md")).unwrap();
    let block = page.split("```console\n$ stowage replay ").nth(1).unwrap();
    let (command, shown) = block.split("```").next().unwrap().split_once('\n').unwrap();
    let arguments: Vec<&str> = command.split(' ').collect();
    assert_eq!(replay(&arguments), (0, shown.to_owned(), String::new()));
}

#[test]
fn json_has_every_seed_and_a_seed_always_gives_the_same_run() {
    let result = |flags: &[&str]| -> Value {
        let (_, printed, _) = on_example(&[&["-o", "json", "--policy"], flags].concat());
        serde_json::from_str(&printed).unwrap()
    };
    let both = result(&["fragmentation,fgd", "--seed", "7", "--seeds", "2"]);
    let facts = ["nodes", "gpus", "pods", "departures"].map(|field| &both[field]);
    assert_eq!(json!(facts), json!([36, 176, 45, false]));
    assert_eq!(both["policies"][1]["policy"], "fgd");

    let ours = &both["policies"][0];
    let figure = |run: usize| ours["runs"][run]["at100"].as_f64().unwrap();
    assert!(figure(0) != figure(1));
    assert!((ours["at100"]["mean"].as_f64().unwrap() - (figure(0) + figure(1)) / 2.0).abs() < 1e-9);
    assert_eq!(ours["curve"][130], ours["atEnd"]["mean"]);
    let alone = result(&["fragmentation", "--seed", "8"]);
    assert_eq!(alone["policies"][0]["runs"][0], ours["runs"][1]);
}

#[test]
fn the_plot_has_a_line_for_each_policy() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("plot.svg");
    let flags = ["--policy", "binpack,best-fit", "--departures", "--plot", file.to_str().unwrap()];
    let (status, table, _) = on_example(&flags);
    assert!(status == 0 && table.contains("FROM 200% TO 300%"), "{table}");
    let svg = fs::read_to_string(file).unwrap();
    let lines = svg.lines().filter(|line| line.starts_with("<polyline") && line.len() > 1000);
    assert_eq!(lines.count(), 2);
    assert!(svg.contains("binpack") && svg.contains("best-fit") && !svg.contains("spread"));
}

#[test]
fn a_misspelt_optional_heading_is_warned_about() {
    let pods = tempfile::NamedTempFile::new().unwrap();
    let text = fs::read_to_string(repository().join(PODS)).unwrap();
    fs::write(&pods, text.replace("gpu_spec", "gpu_specs")).unwrap();
    let (status, _, warning) = replay(&["--nodes", NODES, "--pods", pods.path().to_str().unwrap()]);
    assert!(status == 0 && warning.ends_with("did you mean gpu_spec?\n"), "{warning}");
}

#[test]
fn bad_usage_and_unreadable_input_exit_with_2_and_print_no_result() {
    let bad = tempfile::NamedTempFile::new().unwrap();
    fs::write(&bad, "cpu_milli;memory_mib;gpu\n8000;32Gi;1\n").unwrap();
    let bad = bad.path().to_str().unwrap();
    for ((status, result, message), expected) in [
        (replay(&["--nodes", bad, "--pods", PODS]), r#"row 2, column memory_mib: "32Gi" is not"#),
        (replay(&["--nodes", NODES, "--pods", "none.csv"]), "error: none.csv: No such file"),
        (on_example(&["--policy", "best"]), "possible values"),
        (on_example(&["--seeds", "0"]), "1..=1000"),
        (on_example(&["--plot", PODS]), "must end in .svg"),
    ] {
        assert_eq!((status, &*result), (2, ""));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn jobs_are_replayed_as_the_docs_show_and_plotted() {
    let page = fs::read_to_string(repository().join("docs/waits.md")).unwrap();
    let block = page.split("```console\n$ stowage replay ").nth(1).unwrap();
    let (command, shown) = block.split("```").next().unwrap().split_once('\n').unwrap();
    let folder = tempfile::tempdir().unwrap();
    let plot = folder.path().join("waits.svg");
    let arguments = Vec::from_iter(command.split(' ').chain(["--plot", plot.to_str().unwrap()]));
    assert_eq!(replay(&arguments), (0, shown.to_owned(), String::new()));
    let svg = fs::read_to_string(&plot).unwrap();
    assert!(["shortest", "5-8", "99th percentile"].iter().all(|part| svg.contains(part)), "{svg}");
}

#[test]
fn flags_that_do_not_suit_jobs_are_refused() {
    for (flags, part) in [
        (["--nodes", NODES], "--nodes is a number"),
        (["--seeds", "3"], "cannot be used with"),
        (["--order", "fifo"], "is not age, fair or shortest"),
        (["--guarantee", "nobody=8"], "no job is of the team"),
        (["--first-day", "400"], "no job is left"),
    ] {
        let (status, _, said) =
            replay(&[&["--jobs", "examples/replay/jobs.csv"], &flags[..]].concat());
        assert!(status == 2 && said.contains(part), "{said}");
    }
}
