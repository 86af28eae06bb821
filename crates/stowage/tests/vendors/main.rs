//! Device profiles through the command line, and HAMi's own example pods.

#![allow(clippy::unwrap_used)]

mod commands;
mod examples;
mod guide;
mod pods;

use std::path::Path;
use std::process::Command;

const STOWAGE: &str = env!("CARGO_BIN_EXE_stowage");

/// Runs `stowage` in a folder. Gives its output, or what it said if it failed for its input.
fn stowage(folder: &Path, arguments: &[&str]) -> Result<String, String> {
    let output = Command::new(STOWAGE).current_dir(folder).args(arguments).output().unwrap();
    let [out, said] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    match output.status.code() {
        Some(0) => Ok(out),
        Some(2) => Err(said),
        _ => panic!("{arguments:?}: {}: {said}", output.status),
    }
}

fn doc(name: &str) -> String {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
    std::fs::read_to_string(docs.join(name)).unwrap()
}
