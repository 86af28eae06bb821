//! `cargo xtask bench`: the core by itself, and then the program beside kube-scheduler.

use std::process::Command;
use std::{env, io};

use crate::cargo::{self, cargo};
use crate::programs;

/// The benchmarks of `crates/sim`.
const SIMULATED: [&str; 5] = ["core", "scaling", "plans", "waits", "serving"];
/// Those of `testing/lab/benches/program`.
const LIVE: [&str; 9] =
    ["decisions", "small", "large", "agent", "lock", "claims", "latency", "start", "simulate"];

/// Runs the named parts, or all.
pub fn run(parts: &[&str]) -> io::Result<()> {
    if let Some(unknown) =
        parts.iter().find(|part| !SIMULATED.contains(part) && !LIVE.contains(part))
    {
        let known = [&SIMULATED[..], &LIVE].concat().join(", ");
        return Err(io::Error::other(format!("no part is called {unknown}; choose from {known}")));
    }
    let is_chosen = |part: &&str| parts.is_empty() || parts.contains(part);
    for part in SIMULATED.into_iter().filter(is_chosen) {
        programs::run(cargo().args(["bench", "--package=stowage-sim", "--bench", part]))?;
    }
    let live: Vec<&str> = LIVE.into_iter().filter(is_chosen).collect();
    if live.is_empty() {
        return Ok(());
    }
    let mut bench = cargo_with_stowage()?;
    programs::run(
        bench.args(["bench", "--package=stowage-lab", "--bench=program", "--"]).args(live),
    )
}

/// Cargo, with all that the lab needs to run a release build of `stowage`.
pub fn cargo_with_stowage() -> io::Result<Command> {
    programs::folder()?;
    let binary = match env::var_os("STOWAGE_BINARY") {
        Some(given) => std::path::absolute(given)?,
        None => cargo::build("release", &[])?.join("stowage"),
    };
    let mut cargo = cargo();
    cargo.env("STOWAGE_BINARY", binary);
    Ok(cargo)
}
