//! `stowage replay --pods`: how much of the GPUs each policy gets into use.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;
use stowage_api::file::Source;
use stowage_api::wording::counted;
use stowage_api::wording::printable;
use stowage_sim::replay::{Policy, Protocol, SIZE_LIMIT, Statistic, Summary, Trace, WHOLE, replay};

use super::{Output, plot, progress_bar};
use crate::failure::Failure;
use crate::format::Format;
use crate::output_file::OutputFile;
use crate::table;

#[derive(clap::Args)]
#[group(id = "packing", conflicts_with = "jobs")]
#[command(next_help_heading = "With --pods")]
pub struct Args {
    /// The policies to run, with commas; fgd, best-fit and first-fit are there for comparison only
    #[arg(long = "policy", value_name = "POLICY", value_delimiter = ',', value_parser = policy())]
    #[arg(default_value = "fragmentation,binpack,spread")]
    policies: Vec<Policy>,
    /// The first seed
    #[arg(long, value_name = "N", default_value_t = 42)]
    seed: u64,
    /// How many seeds to average
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=1000))]
    seeds: u64,
    /// Go on to 300% arrived, with pods ending so that demand stays at 100%
    #[arg(long)]
    departures: bool,
}

fn policy() -> impl TypedValueParser<Value = Policy> {
    PossibleValuesParser::new(Policy::ALL.map(Policy::name)).try_map(|name| {
        Policy::ALL.into_iter().find(|policy| policy.name() == name).ok_or("no such policy")
    })
}

pub fn run(args: &Args, [nodes, pods]: [&Path; 2], output: &Output) -> Result<(), Failure> {
    let check = |path| OutputFile::check(path, &plot::FORMAT, [nodes, pods]);
    let plot_file = output.plot.as_deref().map(check).transpose()?;
    let (nodes, pods) = (Source::open(nodes, SIZE_LIMIT)?, Source::open(pods, SIZE_LIMIT)?);
    let trace = Trace::read(&nodes, &pods)?;
    for warning in trace.warnings() {
        eprintln!("warning: {}", printable(warning));
    }
    for model in trace.unknown_models() {
        eprintln!("warning: pods name the model {}, which no node has", printable(model));
    }
    let protocol = if args.departures { Protocol::Departures } else { Protocol::Fill };
    let summaries = run_all(args, &trace, protocol)?;

    // The result is worth having even if the plot cannot be written, and the other way round.
    let plotted = plot_file.map_or(Ok(()), |file| file.write(&plot::draw(&summaries, protocol)?));
    let printed = print((args, output.output), &trace, protocol, &summaries);
    plotted.and(printed.map_err(Failure::from))
}

fn run_all(args: &Args, trace: &Trace, protocol: Protocol) -> Result<Vec<Summary>, Failure> {
    let per_run = protocol.last_percent();
    let bar = progress_bar(args.policies.len() as u64 * args.seeds * per_run);
    let (mut summaries, mut done) = (Vec::new(), 0);
    for &policy in &args.policies {
        bar.set_message(policy.name());
        let mut runs = Vec::new();
        for seed in (0..args.seeds).map(|number| args.seed.wrapping_add(number)) {
            let progress = |percent: u64| bar.set_position(done + percent.min(per_run));
            let run = replay(trace, protocol, policy, seed, progress);
            runs.push(run.map_err(|violation| Failure::Other(violation.to_string()))?);
            done += per_run;
        }
        summaries.push(Summary::new(policy, runs));
    }
    Ok(summaries)
}

fn print(
    (args, format): (&Args, Format),
    trace: &Trace,
    protocol: Protocol,
    summaries: &[Summary],
) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let (nodes, pods) = (trace.machines().len(), trace.jobs().len());
    let gpus = trace.capacity() / u64::from(WHOLE);
    if let Format::Json = format {
        let result = json!({
            "nodes": nodes, "gpus": gpus, "pods": pods,
            "departures": args.departures, "policies": summaries,
        });
        serde_json::to_writer_pretty(&mut out, &result)?;
        writeln!(out)?;
        return out.flush();
    }
    let percent = |Statistic { mean, deviation }| match deviation {
        Some(deviation) => format!("{mean:.2}% ±{deviation:.2}"),
        None => format!("{mean:.2}%"),
    };
    let row = |summary: &Summary| {
        let in_use = format!("{:.1}", summary.at_100.mean / 100.0 * gpus as f64);
        [summary.policy.name().to_owned(), percent(summary.at_100), in_use, percent(summary.at_end)]
    };
    let end = match protocol.last_stretch().into_inner() {
        (from, to) if from < to => format!("FROM {from}% TO {to}%"),
        (_, last) => format!("AT {last}%"),
    };
    let headings = ["POLICY", "ALLOCATED AT 100% ARRIVED", "IN GPUS", &end];
    table::print(&mut out, headings, summaries.iter().map(row))?;
    let (pods, nodes) = (counted(pods as u64, "pod"), counted(nodes as u64, "node"));
    let (gpus, seeds) = (counted(gpus, "GPU"), counted(args.seeds, "seed"));
    writeln!(out, "a list of {pods} on {nodes} with {gpus}; {seeds} from {}", args.seed)?;
    out.flush()
}
