//! `stowage replay --jobs`: how long jobs wait under each order of the queue.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use stowage_api::config::Config;
use stowage_api::duration;
use stowage_api::file::Source;
use stowage_api::translate::policy;
use stowage_api::wording::{Figure, counted, printable};
use stowage_core::model::Name;
use stowage_core::{Order, Settings};
use stowage_sim::jobs::{Cluster, GroupWaits, JobTrace, Report, SIZE_LIMIT, replay};

use super::{Output, progress_bar, wait_plot};
use crate::failure::Failure;
use crate::format::Format;
use crate::output_file::OutputFile;
use crate::table;

const USUAL_NODES: u32 = 80;
const MOST_NODES: u32 = 10_000;
const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(clap::Args)]
#[group(id = "in_time", conflicts_with = "pods")]
#[command(next_help_heading = "With --jobs")]
pub struct Args {
    /// The orders of the queue to compare, with commas
    #[arg(long = "order", value_name = "ORDER", value_delimiter = ',', value_parser = policy::order)]
    #[arg(default_value = "age,fair,shortest")]
    orders: Vec<Order>,
    /// A larger job becomes a gang
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=1024))]
    gpus_per_node: u32,
    /// A config file, for the rest of its scheduling section
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Give teams quotas that guarantee so many GPUs, with commas
    #[arg(long = "guarantee", value_name = "TEAM=GPUS", value_delimiter = ',', value_parser = guarantee)]
    guarantees: Vec<(Name, u32)>,
    /// An evicted job loses what it has done since its last checkpoint
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration::parse)]
    checkpoint_every: Duration,
    /// Leave out the jobs before this day; the first job is submitted at the start of day 1
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    first_day: u32,
    /// Leave out the jobs after this day
    #[arg(long, value_name = "N")]
    last_day: Option<u32>,
}

fn guarantee(text: &str) -> Result<(Name, u32), String> {
    let read = text
        .rsplit_once('=')
        .and_then(|(team, gpus)| Some((team.trim().into(), gpus.trim().parse().ok()?)));
    read.ok_or_else(|| "write a team and a number of GPUs, as in vision=64".to_owned())
}

pub fn run(args: &Args, jobs: &Path, nodes: Option<&Path>, output: &Output) -> Result<(), Failure> {
    let check = |path| {
        OutputFile::check(
            path,
            &wait_plot::FORMAT,
            args.config.as_deref().into_iter().chain([jobs]),
        )
    };
    let plot_file = output.plot.as_deref().map(check).transpose()?;
    let config = match &args.config {
        Some(path) => Config::parse(&Source::settings(path)?)?,
        None => Config::default(),
    };
    let cluster = cluster(args, nodes, &config)?;
    let trace = read(args, jobs, &cluster)?;
    let (length, mut reports) = (trace.jobs.len() as u64, Vec::new());
    let bar = progress_bar(args.orders.len() as u64 * length);
    for &order in &args.orders {
        bar.set_message(order.name());
        let (settings, done) =
            (Settings { order, ..config.scheduling.settings() }, reports.len() as u64 * length);
        reports
            .push(replay(&trace.jobs, &cluster, settings, |ended| bar.set_position(done + ended)));
    }
    drop(bar);
    for Report { order, unfinished, .. } in reports.iter().filter(|own| own.unfinished > 0) {
        eprintln!(
            "warning: by {order}, {} never ran, and the figures leave that out",
            counted(*unfinished as u64, "job")
        );
    }
    // The result is worth having even if the plot cannot be written, and the other way round.
    let plotted = plot_file.map_or(Ok(()), |file| file.write(&wait_plot::draw(&reports)?));
    plotted.and(print(output.output, (&cluster, length), &reports).map_err(Failure::from))
}

fn cluster(args: &Args, nodes: Option<&Path>, config: &Config) -> Result<Cluster, Failure> {
    let number =
        |text: &Path| text.to_str()?.parse().ok().filter(|own| (1..=MOST_NODES).contains(own));
    let nodes = nodes.map_or(Some(USUAL_NODES), number).ok_or_else(|| {
        Failure::Input(format!(
            "with --jobs, --nodes is a number from 1 to {}",
            Figure::from(MOST_NODES)
        ))
    })?;
    let node_policy =
        policy::node_policy(config.scheduling.node_policy.as_deref().unwrap_or(policy::DEFAULT));
    Ok(Cluster {
        nodes,
        gpus_per_node: args.gpus_per_node,
        node_policy: node_policy.map_err(Failure::Input)?,
        guarantees: args.guarantees.clone(),
        checkpoint_every: args.checkpoint_every,
    })
}

/// The jobs of the chosen days that the cluster can hold.
fn read(args: &Args, path: &Path, cluster: &Cluster) -> Result<JobTrace, Failure> {
    let mut trace = JobTrace::read(&Source::open(path, SIZE_LIMIT)?)?;
    if let Some((team, _)) =
        args.guarantees.iter().find(|(team, _)| trace.jobs.iter().all(|job| job.team != *team))
    {
        return Err(Failure::Input(format!("--guarantee: no job is of the team {team:?}")));
    }
    trace.keep(DAY * (args.first_day - 1)..args.last_day.map_or(Duration::MAX, |last| DAY * last));
    let chosen = trace.jobs.len();
    trace.jobs.retain(|job| u64::from(job.gpus) <= cluster.gpus());
    if trace.jobs.len() < chosen {
        let (jobs, gpus) =
            (counted((chosen - trace.jobs.len()) as u64, "job"), counted(cluster.gpus(), "GPU"));
        trace.warnings.push(format!("left out {jobs} of more than the cluster's {gpus}"));
    }
    trace.warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
    if trace.jobs.is_empty() {
        return Err(Failure::Input(
            "no job is left to replay: choose other days, or more nodes".to_owned(),
        ));
    }
    Ok(trace)
}

fn print(format: Format, (cluster, jobs): (&Cluster, u64), reports: &[Report]) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    if let Format::Json = format {
        let result = json!({"jobs": jobs, "nodes": cluster.nodes, "gpus": cluster.gpus(), "orders": reports});
        serde_json::to_writer_pretty(&mut out, &result)?;
        writeln!(out)?;
        return out.flush();
    }
    let whole = |number: f64| Figure(number.round() as i128).to_string();
    let row = |own: &Report| {
        let [mean, p99] = [own.waits.mean_wait_hours, own.waits.p99_wait_hours].map(hours);
        [
            own.order.to_owned(),
            mean,
            p99,
            whole(own.idle_gpu_hours),
            whole(own.evictions as f64),
            whole(own.lost_gpu_hours),
        ]
    };
    let headings =
        ["ORDER", "MEAN WAIT", "P99 WAIT", "IDLE GPU-HOURS", "EVICTIONS", "LOST GPU-HOURS"];
    table::print(&mut out, headings, reports.iter().map(row))?;
    print_groups(&mut out, "GPUS", reports, |own| &own.by_size)?;
    if reports.iter().any(|own| own.by_team.len() > 1) {
        print_groups(&mut out, "TEAM", reports, |own| &own.by_team)?;
    }
    let (nodes, gpus) = (counted(cluster.nodes, "node"), counted(cluster.gpus(), "GPU"));
    writeln!(
        out,
        "{} on {nodes} with {gpus}; idle GPUs are free ones that could have held a waiting job",
        counted(jobs, "job")
    )?;
    out.flush()
}

fn hours(hours: f64) -> String {
    format!("{hours:.2} h")
}

/// Each group's rows stand together, one for each order.
fn print_groups(
    out: &mut impl Write,
    title: &str,
    reports: &[Report],
    groups: fn(&Report) -> &[GroupWaits],
) -> io::Result<()> {
    let rows = reports.iter().flat_map(|report| {
        groups(report).iter().enumerate().map(|(at, group)| (at, group, report.order))
    });
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|(at, ..)| *at);
    let row = |(_, GroupWaits { name, waits }, order): (usize, &GroupWaits, &str)| {
        [
            name.to_string(),
            Figure(waits.jobs as i128).to_string(),
            order.to_owned(),
            hours(waits.mean_wait_hours),
            hours(waits.p99_wait_hours),
        ]
    };
    table::print(out, [title, "JOBS", "ORDER", "MEAN WAIT", "P99 WAIT"], rows.into_iter().map(row))
}
