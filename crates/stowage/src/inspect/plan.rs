//! `stowage plan`

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use stowage_api::Translator;
use stowage_api::file::Source;
use stowage_api::wording::{Figure, counted, listed, printable};
use stowage_cluster::ClusterReader;
use stowage_core::Scheduler;
use stowage_core::model::{Amount, Name};
use stowage_observe::report::{self, MovesReport};
use stowage_sim::Fit;
use stowage_sim::manifest::{Manifests, SIZE_LIMIT};

use super::InspectArgs;
use crate::failure::Failure;
use crate::format::Format;
use crate::{simulate, table};

/// What new pods refer to or get their defaults from: each kind's `apiVersion`, name and plural.
const DEFINITIONS: [(&str, &str, &str); 7] = [
    ("v1", "ResourceQuota", "resourcequotas"),
    ("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses"),
    ("node.k8s.io/v1", "RuntimeClass", "runtimeclasses"),
    ("v1", "LimitRange", "limitranges"),
    ("storage.k8s.io/v1", "StorageClass", "storageclasses"),
    ("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
    ("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates"),
];
const MOST_NODES_LISTED: usize = 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// How many more of a pod or workload fit, where, and what runs out first
    Fit {
        /// One pod or workload, and any PodGroup or claim that it needs; `-` for standard input
        file: PathBuf,
        #[command(flatten)]
        common: Common,
    },
    /// Where the pods of these nodes would go, and which would be stuck
    Drain {
        /// The nodes' names
        #[arg(required = true, value_name = "NODE")]
        nodes: Vec<String>,
        #[command(flatten)]
        common: Common,
    },
    /// Which moves would free whole nodes
    Repack(Common),
}

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    inspect: InspectArgs,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,
}

pub fn run(command: &Command) -> Result<(), Failure> {
    let (common, drained) = match command {
        Command::Fit { file, common } => return fit(file, common),
        Command::Drain { nodes, common } => (common, Some(nodes)),
        Command::Repack(common) => (common, None),
    };
    let translator = Arc::new(common.inspect.engine.translator()?.planning_moves());
    let scheduler = common.inspect.load(&translator)?;
    let plan = match drained {
        Some(nodes) => {
            let names = Vec::from_iter(
                nodes.iter().map(|name| Name::from(name.strip_prefix("node/").unwrap_or(name))),
            );
            scheduler
                .plan_drain(&names)
                .map_err(|name| Failure::Other(format!("there is no node {name}")))?
        }
        None => scheduler.plan_repack(),
    };
    let report = report::moves(translator.profiles(), plan);
    super::print(common.output, &report, |out| print_moves(out, &report))
}

fn fit(file: &Path, Common { inspect, output }: &Common) -> Result<(), Failure> {
    let translator = Arc::new(inspect.engine.translator()?);
    let workload = simulate::read(&[file.to_owned()])?;
    let (scheduler, definitions) = with_definitions(inspect, &translator)?;
    let fit = stowage_sim::fit(&translator, scheduler, definitions, workload)
        .map_err(|error| Failure::Input(format!("{}: {error}", file.display())))?;
    fit.warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
    super::print(*output, &fit, |out| print_fit(out, &fit))
}

fn with_definitions(
    inspect: &InspectArgs,
    translator: &Arc<Translator>,
) -> Result<(Scheduler, Manifests), Failure> {
    if inspect.paths.is_empty() {
        let reader = inspect.connect()?;
        return Ok((inspect.read_cluster(&reader, translator, None)?, read_definitions(&reader)?));
    }
    let manifests = simulate::read(&inspect.paths)?;
    let definitions = manifests.definitions();
    Ok((simulate::outcome(translator, manifests)?.scheduler, definitions))
}

fn read_definitions(reader: &ClusterReader) -> Result<Manifests, Failure> {
    let mut objects = Vec::new();
    for (version, kind, plural) in DEFINITIONS {
        let root = if version.contains('/') { "apis" } else { "api" };
        match reader.items(&format!("/{root}/{version}/{plural}"), None) {
            Ok(items) => objects.extend(items.into_iter().map(|mut item| {
                (item["apiVersion"], item["kind"]) = (version.into(), kind.into());
                item
            })),
            Err(error) => {
                eprintln!("warning: {plural} are left out: {}", printable(&error.to_string()))
            }
        }
    }
    let (text, mut manifests) = (Value::from(objects).to_string(), Manifests::default());
    manifests.add(&Source::read("the cluster".to_owned(), text.as_bytes(), SIZE_LIMIT)?)?;
    Ok(manifests)
}

fn pods(count: usize) -> String {
    counted(count as Amount, "pod")
}

fn print_fit(out: &mut impl Write, fit: &Fit) -> io::Result<()> {
    let at_least = |is_cut_short| if is_cut_short { "at least " } else { "" };
    let by_eviction = match fit.more_by_eviction {
        0 if fit.could_evict_more => "not counted".to_owned(),
        0 => "no more".to_owned(),
        more => format!(
            "{}{} more, for which {} would be evicted",
            at_least(fit.could_evict_more),
            Figure(more as Amount),
            pods(fit.evictions)
        ),
    };
    writeln!(
        out,
        "Fits:          {}{} (the file asks for {})",
        at_least(fit.limit.is_none()),
        pods(fit.fits),
        Figure(fit.wanted as Amount)
    )?;
    fit.limit.iter().try_for_each(|limit| writeln!(out, "The next one:  {limit}"))?;
    writeln!(out, "By eviction:   {by_eviction}\n")?;
    let rows = fit
        .nodes
        .iter()
        .take(MOST_NODES_LISTED)
        .map(|own| [own.name.to_string(), own.pods.to_string()]);
    let rest = fit.nodes.get(MOST_NODES_LISTED..).filter(|rest| !rest.is_empty());
    let rest = rest.map(|rest| {
        [
            counted(rest.len() as Amount, "more node"),
            rest.iter().map(|own| own.pods).sum::<usize>().to_string(),
        ]
    });
    table::print(out, ["NODE", "PODS"], rows.chain(rest))?;
    let losses = fit.losses.iter().map(|own| {
        [
            format!("{} {}", own.level, own.name),
            own.fits.to_string(),
            if own.survives { "yes" } else { "no" }.to_owned(),
        ]
    });
    table::print(out, ["AFTER THE LOSS OF", "FITS", "ENOUGH"], losses)
}

fn print_moves(out: &mut impl Write, report: &MovesReport) -> io::Result<()> {
    let moves = report.moves.iter().map(|own| {
        let note = if own.has_controller {
            ""
        } else {
            "it has no controller, so create it again yourself"
        };
        [
            format!("{}/{}", own.namespace, own.name),
            own.from.to_string(),
            own.to.to_string(),
            note.to_owned(),
        ]
    });
    table::print(out, ["POD", "FROM", "TO", "NOTE"], moves)?;
    table::print(
        out,
        ["STUCK", "WHY"],
        report
            .stuck
            .iter()
            .map(|own| [format!("{}/{}", own.namespace, own.name), own.message.clone()]),
    )?;
    let gangs = report.gangs.iter().map(|own| {
        let effect = if own.falls_below_minimum {
            "it falls below its minimum"
        } else {
            "it keeps its minimum"
        };
        [
            format!("{}/{}", own.namespace, own.name),
            format!("{} of {}", own.leaving, own.running),
            effect.to_owned(),
        ]
    });
    table::print(out, ["GANG", "LEAVING", "EFFECT"], gangs)?;
    let budgets = report.budgets.iter().map(|own| {
        let effect = match own.allowed as usize {
            0 => "it allows no eviction now".to_owned(),
            allowed if allowed < own.leaving => format!("they must go {allowed} at a time"),
            _ => "they may all go at once".to_owned(),
        };
        [format!("{}/{}", own.namespace, own.name), own.leaving.to_string(), effect]
    });
    table::print(out, ["BUDGET", "LEAVING", "EFFECT"], budgets)?;
    let freed = if report.freed_nodes.is_empty() {
        "no node".to_owned()
    } else {
        listed(&report.freed_nodes)
    };
    writeln!(
        out,
        "{}, {} stuck; this frees {}",
        counted(report.moves.len() as Amount, "move"),
        report.stuck.len(),
        printable(&freed)
    )
}
