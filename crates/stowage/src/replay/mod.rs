//! `stowage replay`

mod jobs;
mod packing;
mod plot;
mod wait_plot;

use std::path::PathBuf;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::failure::Failure;
use crate::format::Format;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Jobs to replay in time: Philly's or ITP's columns, or the output of sacct --parsable2
    #[arg(long, value_name = "CSV", conflicts_with = "pods", required_unless_present = "pods")]
    jobs: Option<PathBuf>,
    /// Pods to pack, with columns cpu_milli, memory_mib, num_gpu, gpu_milli and perhaps gpu_spec
    #[arg(long, value_name = "CSV", requires = "nodes")]
    pods: Option<PathBuf>,
    /// With --pods, a file with columns cpu_milli, memory_mib, gpu and perhaps model; with --jobs, a number [default: 80]
    #[arg(long, value_name = "CSV|N")]
    nodes: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    in_time: jobs::Args,
    #[command(flatten)]
    packing: packing::Args,
}

#[derive(clap::Args)]
struct Output {
    /// Also draw the waits by job size, or the unallocated GPUs against the arrived demand
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    match (&args.jobs, &args.nodes, &args.pods) {
        (Some(jobs), nodes, _) => jobs::run(&args.in_time, jobs, nodes.as_deref(), &args.output),
        (_, Some(nodes), Some(pods)) => packing::run(&args.packing, [nodes, pods], &args.output),
        _ => Err(Failure::Input("give --jobs, or --pods with --nodes".to_owned())),
    }
}

fn progress_bar(length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:14} {wide_bar} {percent:>3}%  {eta} left");
    ProgressBar::new(length)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear)
}
