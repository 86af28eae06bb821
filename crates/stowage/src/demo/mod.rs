//! `stowage demo`: a made-up cluster, scheduled for real and shown in the console.

mod nodes;

use std::io::{self, Write};
use std::sync::Arc;

use stowage_api::file::Source;
use stowage_observe::console::saved_page;
use stowage_sim::manifest::Manifests;

use crate::engine::EngineArgs;
use crate::failure::Failure;
use crate::simulate::{self, ConsoleArgs};

const WORKLOADS: &str = include_str!("workloads.yaml");

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    console: ConsoleArgs,
    /// Print the cluster's manifests, for `simulate`, `explain -f` and `top -f`
    #[arg(long, conflicts_with = "report")]
    manifests: bool,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let report = args.console.report_file(args.engine.input_files())?;
    let nodes = nodes::all().map(|node| format!("---\n{node}\n"));
    let text = nodes.chain(["---\n".to_owned(), WORKLOADS.to_owned()]).collect::<String>();
    if args.manifests {
        return Ok(io::stdout().write_all(text.as_bytes())?);
    }
    let (translator, mut manifests) = (Arc::new(args.engine.translator()?), Manifests::default());
    manifests.add(&Source { name: "the demo cluster".to_owned(), text })?;
    let mut outcome = simulate::outcome(&translator, manifests)?;
    match report {
        Some(report) => report.write(&saved_page(&mut outcome.scheduler, &translator)),
        None => args.console.serve(&mut outcome.scheduler, translator),
    }
}
