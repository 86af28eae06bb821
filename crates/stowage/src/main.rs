//! The command line: parses, wires and prints.

mod agent;
mod client_flags;
mod demo;
mod doctor;
mod engine;
mod extender;
mod failure;
mod format;
mod inspect;
mod invocation;
mod output_file;
mod profile;
mod replay;
mod scheduler;
mod service;
mod simulate;
mod table;
mod topology;
mod webhook;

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
    /// Show a made-up cluster in the console
    Demo(demo::Args),
    /// Say why a pod waits and what would make it fit, or why it is where it is
    Explain(inspect::explain::Args),
    /// Show what is given out of nodes, devices and quotas, or how gangs stand
    Top(inspect::top::Args),
    /// Say how many more pods fit, where those of a node would go, or which nodes could be freed
    #[command(subcommand)]
    Plan(inspect::plan::Command),
    /// Check a cluster or this machine for what would keep Stowage from working
    Doctor(doctor::Args),
    /// Replay a list of pods on a list of nodes, and show how much of the GPUs each policy fills
    Replay(replay::Args),
    /// Schedule the pods of a live cluster
    Scheduler(scheduler::Args),
    /// Serve this node's devices to the kubelet, and tell the scheduler of them
    Agent(agent::Args),
    /// Send new pods to Stowage, with their defaults filled in
    Webhook(webhook::Args),
    /// Choose devices for kube-scheduler, in place of HAMi's extender
    Extender(extender::Args),
    /// Show this machine's sockets, NUMA nodes, caches, cores and accelerators
    Topology(topology::Args),
    /// List, show, start and check device profiles
    Profile(profile::Args),
    /// Print the script that completes this command in a shell
    Completion { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let outcome = match invocation::parse::<Cli>().command {
        Command::Simulate(args) => simulate::run(&args),
        Command::Demo(args) => demo::run(&args),
        Command::Explain(args) => inspect::explain::run(&args),
        Command::Top(args) => inspect::top::run(&args),
        Command::Plan(command) => inspect::plan::run(&command),
        Command::Doctor(args) => doctor::run(&args),
        Command::Replay(args) => replay::run(&args),
        Command::Scheduler(args) => scheduler::run(&args),
        Command::Agent(args) => agent::run(&args),
        Command::Webhook(args) => webhook::run(&args),
        Command::Extender(args) => extender::run(&args),
        Command::Topology(args) => topology::run(&args),
        Command::Profile(args) => profile::run(&args),
        Command::Completion { shell } => invocation::print_completion::<Cli>(shell),
    };
    outcome.map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}
