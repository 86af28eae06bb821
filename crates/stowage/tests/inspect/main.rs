//! `explain`, `top` and the console on files. `tests/live` has them on a cluster.

#![allow(clippy::unwrap_used)]

mod browser;
mod commands;
mod manual;
mod pages;
mod plan;
mod remedies;
mod serving;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::NamedTempFile;

const STOWAGE: &str = env!("CARGO_BIN_EXE_stowage");

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The exit status, standard output and standard error of a run in the repository's root.
fn stowage(arguments: &[&str]) -> (i32, String, String) {
    let output = Command::new(STOWAGE).current_dir(repository()).args(arguments).output().unwrap();
    let [out, said] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, said)
}

#[track_caller]
fn json_of(arguments: &[&str]) -> Value {
    let (status, out, said) = stowage(&[arguments, &["-o", "json"]].concat());
    assert_eq!(status, 0, "{said}");
    serde_json::from_str(&out).unwrap()
}

fn file_with(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

fn path(file: &NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}
