//! No flag that writes a file destroys one.

#![allow(clippy::unwrap_used)]

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

const FILES: [(&str, &str); 8] = [
    ("nodes.yaml", "{kind: Node, metadata: {name: a}}"),
    ("more/pods.yaml", "{kind: Pod, metadata: {name: b}}"),
    ("config.yaml", "scheduling: {preemption: false}"),
    ("empty.yaml", ""),
    ("nodes.csv", "cpu_milli,memory_mib,gpu\n8000,8192,2\n"),
    ("pods.csv", "cpu_milli,memory_mib,num_gpu,gpu_milli\n1,1,1,500\n"),
    ("index.html", "<!DOCTYPE html><title>My page</title>"),
    ("logo.svg", "<svg></svg>"),
];
const REPLAY: &str = "replay --nodes nodes.csv --pods pods.csv --plot";

/// A user's working folder, with [`FILES`] in it.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        fs::create_dir(folder.path("more")).unwrap();
        FILES.iter().for_each(|(name, text)| fs::write(folder.path(name), text).unwrap());
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The exit status, standard output and standard error. Standard input is `nodes.yaml`.
    fn run(&self, arguments: &str) -> (i32, String, String) {
        let output = Command::new(env!("CARGO_BIN_EXE_stowage"))
            .current_dir(&self.0)
            .args(arguments.split(' '))
            .stdin(Stdio::from(File::open(self.path("nodes.yaml")).unwrap()))
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
    }

    #[track_caller]
    fn assert_refused(&self, arguments: &str, expected: &str) {
        let (status, result, message) = self.run(arguments);
        assert_eq!((status, &*result), (2, ""), "{arguments}");
        assert!(message.contains(expected), "{arguments}: {message}");
        for (name, text) in FILES {
            assert_eq!(fs::read_to_string(self.path(name)).unwrap(), text, "{arguments}");
        }
    }
}

#[test]
fn a_flag_taken_for_a_switch_does_not_overwrite_the_next_argument() {
    let folder = Folder::new();
    for command in ["simulate more", "simulate nodes.yaml", "demo"] {
        folder.assert_refused(&format!("{command} --report nodes.yaml"), "must end in .html");
    }
    folder.assert_refused(&format!("{REPLAY} pods.csv"), "must end in .svg");
}

#[test]
fn an_input_is_not_overwritten_through_a_link() {
    for is_hard in [false, true] {
        for (target, command, name) in [
            ("nodes.yaml", "simulate nodes.yaml --report", "out.html"),
            ("nodes.yaml", "simulate - --report", "out.html"),
            ("empty.yaml", "simulate empty.yaml --report", "out.html"),
            ("config.yaml", "simulate nodes.yaml --config config.yaml --report", "out.html"),
            ("config.yaml", "demo --config config.yaml --report", "out.html"),
            ("pods.csv", REPLAY, "out.svg"),
        ] {
            let folder = Folder::new();
            let link = if is_hard { fs::hard_link } else { symlink };
            link(folder.path(target), folder.path(name)).unwrap();
            folder.assert_refused(&format!("{command} {name}"), "would overwrite the input");
        }
    }
}

#[test]
fn a_file_that_the_flag_did_not_write_is_kept() {
    let folder = Folder::new();
    symlink("more/pods.yaml", folder.path("link.html")).unwrap();
    folder.assert_refused("simulate more --report link.html", "is not an earlier report");
    folder.assert_refused("demo --report index.html", "is not an earlier report");
    folder.assert_refused(&format!("{REPLAY} logo.svg"), "is not an earlier plot");
}

#[test]
fn a_path_that_cannot_be_written_is_refused_before_the_input_is_read() {
    let folder = Folder::new();
    fs::create_dir(folder.path("folder.html")).unwrap();
    folder.assert_refused("simulate none.yaml --report folder.html", "not a regular file");
    folder.assert_refused("simulate none.yaml --report no/out.html", "there is no folder no");
}

#[test]
fn an_empty_file_and_an_earlier_result_are_replaced() {
    let folder = Folder::new();
    for (command, name) in [("simulate nodes.yaml --report", "out.HTML"), (REPLAY, "out.svg")] {
        fs::write(folder.path(name), "").unwrap();
        assert_eq!(folder.run(&format!("{command} {name}")).0, 0);
        let written = fs::read_to_string(folder.path(name)).unwrap();
        fs::write(folder.path(name), format!("{written}stale")).unwrap();
        assert_eq!(folder.run(&format!("{command} {name}")).0, 0);
        assert!(written.len() > 1000 && fs::read_to_string(folder.path(name)).unwrap() == written);
    }
}
