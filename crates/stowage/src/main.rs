//! The command line: parses, wires and prints.

mod engine;
mod failure;
mod scheduler;
mod simulate;
mod table;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A Kubernetes scheduler for clusters that share accelerators.
#[derive(Parser)]
#[command(name = "stowage", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Schedule manifests on a virtual cluster, and show where each pod went or why it waits
    Simulate(simulate::Args),
    /// Schedule the pods of a live cluster
    Scheduler(scheduler::Args),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Simulate(args) => simulate::run(&args),
        Command::Scheduler(args) => scheduler::run(&args),
    };
    outcome.map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}
