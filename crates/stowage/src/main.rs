//! The command line: parses, wires and prints.

use clap::Parser;

/// A Kubernetes scheduler for clusters that share accelerators.
#[derive(Parser)]
#[command(version, arg_required_else_help = true)]
struct Cli {}

fn main() {
    Cli::parse();
}
