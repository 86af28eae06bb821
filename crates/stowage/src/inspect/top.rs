//! `stowage top`

use std::io::{self, Write};
use std::sync::Arc;

use stowage_api::Profile;
use stowage_api::wording::{Figure, amount, listed, quota_amount};
use stowage_core::Scheduler;
use stowage_observe::report::{
    self, ClaimRow, DeviceRow, GangRow, NodeRow, Period, PublishedRow, QuotaRow, ServiceRow, Usage,
    titled,
};

use stowage_cluster::ClusterReader;

use super::{InspectArgs, tenant, usage};
use crate::failure::Failure;
use crate::format::Format;
use crate::service::object_name;
use crate::table;

#[derive(clap::Args)]
pub struct Args {
    /// What to list
    #[arg(value_enum, ignore_case = true)]
    what: What,
    /// For quotas: only those in this namespace, which needs no rights beyond it
    #[arg(short, long, value_name = "NAME", value_parser = object_name, conflicts_with = "paths")]
    namespace: Option<String>,
    #[command(flatten)]
    inspect: InspectArgs,
    /// How to print the result; csv is for usage
    #[arg(short, long, value_enum, default_value_t = TopFormat::Table)]
    output: TopFormat,
    #[command(flatten)]
    usage: usage::Args,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum TopFormat {
    Table,
    Json,
    Csv,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum What {
    #[value(alias = "node")]
    Nodes,
    #[value(alias = "device", alias = "cards")]
    Devices,
    #[value(alias = "claim")]
    Claims,
    #[value(alias = "quota")]
    Quotas,
    #[value(alias = "gang")]
    Gangs,
    #[value(alias = "service")]
    Services,
    Usage,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let (inspect, is_usage) = (&args.inspect, matches!(args.what, What::Usage));
    let format = match args.output {
        TopFormat::Table => Some(Format::Table),
        TopFormat::Json => Some(Format::Json),
        TopFormat::Csv => None,
    };
    if !is_usage && (format.is_none() || args.usage.is_given()) {
        return Err(Failure::Input(
            "-o csv, --days, --since, --until and --lease are for `top usage`".to_owned(),
        ));
    }
    let period = args.usage.period()?;
    let translator = Arc::new(inspect.engine.translator()?);
    let is_live = inspect.paths.is_empty();
    match args.what {
        What::Usage if is_live && args.namespace.is_none() => {
            return usage::print(&args.usage.read_stored(&inspect.connect()?)?, period, format);
        }
        What::Quotas if is_live => {
            let reader = inspect.connect()?;
            if args.namespace.is_some() || !reader.may_read_cluster()? {
                return quotas_of_namespace(
                    &reader,
                    args.namespace.as_deref(),
                    format.unwrap_or(Format::Table),
                );
            }
        }
        _ if args.namespace.is_some() => {
            return Err(Failure::Input("-n is for `top quotas`".to_owned()));
        }
        _ => {}
    }
    let mut core = inspect.load(&translator)?;
    show((args.what, period), format, &mut core, translator.profiles())
}

fn quotas_of_namespace(
    reader: &ClusterReader,
    namespace: Option<&str>,
    format: Format,
) -> Result<(), Failure> {
    let namespace = namespace.unwrap_or(reader.namespace());
    let lines = tenant::quotas(reader, namespace);
    if lines.is_empty() {
        eprintln!(
            "namespace {namespace} has no quota that you may list; `explain` gives that of a waiting pod, wherever it is"
        );
    }
    super::print(format, &titled("namespaceQuotas", &lines), |out| {
        tenant::print_quotas(out, &lines)
    })
}

/// `chosen` is `None` for CSV.
fn show(
    (what, period): (What, Period),
    chosen: Option<Format>,
    core: &mut Scheduler,
    profiles: &[Profile],
) -> Result<(), Failure> {
    let format = chosen.unwrap_or(Format::Table);
    let mut snapshot = core.snapshot();
    let count = |title: &str, rows: usize| {
        if rows == 0 {
            eprintln!("there are no {title}");
        }
    };
    match what {
        What::Nodes => {
            let rows = report::nodes(&snapshot, profiles);
            count("nodes", rows.len());
            super::print(format, &titled("nodes", &rows), |out| nodes(out, &rows))
        }
        What::Devices => {
            let all = report::all_devices(&snapshot);
            count("nodes that list their cards", all.devices.len() + all.dra_devices.len());
            super::print(format, &all, |out| {
                devices(out, &all.devices).and_then(|()| published_devices(out, &all.dra_devices))
            })
        }
        What::Claims => {
            let rows = report::claims(&snapshot);
            count("allocated ResourceClaims", rows.len());
            super::print(format, &titled("claims", &rows), |out| claims(out, &rows))
        }
        What::Quotas => {
            let rows = report::quotas(&snapshot);
            count("quotas", rows.len());
            super::print(format, &titled("quotas", &rows), |out| quotas(out, &rows, profiles))
        }
        What::Services => {
            let rows = report::services(&snapshot);
            count("services with devices", rows.len());
            super::print(format, &titled("services", &rows), |out| services(out, &rows))
        }
        What::Usage => usage::print(&core.usage(), period, chosen),
        What::Gangs => {
            for gang in snapshot.gangs.iter_mut().filter(|gang| gang.reason.is_none()) {
                gang.reason = core.explain_gang(&gang.key).map(Arc::new);
            }
            let rows = report::gangs(&snapshot, profiles);
            count("gangs", rows.len());
            super::print(format, &titled("gangs", &rows), |out| gangs(out, &rows))
        }
    }
}

/// The empty text if the total is zero.
fn of(Usage { used, total }: Usage) -> String {
    if total == 0 && used == 0 {
        String::new()
    } else {
        format!("{}/{}", Figure(used), Figure(total))
    }
}

fn nodes(out: &mut impl Write, rows: &[NodeRow]) -> io::Result<()> {
    let part = |usage: Usage| if usage.total > 0 { usage.percent() } else { String::new() };
    let rows = rows.iter().map(|node| {
        let cpu = [node.cpu_millis.used, node.cpu_millis.total].map(|own| amount("cpu", own));
        [
            node.name.to_string(),
            node.models.join(", "),
            of(node.cards),
            part(node.card_memory),
            part(node.card_cores),
            cpu.join("/"),
            part(node.memory_bytes),
            of(node.pods),
            node.problems.join("; "),
        ]
    });
    let headings = [
        "NODE",
        "MODEL",
        "CARDS",
        "CARD MEMORY",
        "CARD CORES",
        "CPU",
        "MEMORY",
        "PODS",
        "PROBLEMS",
    ];
    table::print(out, headings, rows)
}

fn devices(out: &mut impl Write, rows: &[DeviceRow]) -> io::Result<()> {
    let rows = rows.iter().map(|card| {
        [
            card.node.to_string(),
            card.id.to_string(),
            card.model.to_string(),
            card.fault
                .as_ref()
                .map_or(card.status.to_owned(), |fault| format!("{}: {fault}", card.status)),
            of(card.memory),
            of(card.cores),
            of(card.slots),
            listed(card.slices.iter().map(|slice| format!("{}/{}", slice.namespace, slice.pod))),
        ]
    });
    let headings = ["NODE", "CARD", "MODEL", "STATUS", "MEMORY (MiB)", "CORES", "TENANTS", "PODS"];
    table::print(out, headings, rows)
}

fn published_devices(out: &mut impl Write, rows: &[PublishedRow]) -> io::Result<()> {
    let rows = rows.iter().map(|own| {
        [
            own.node.as_deref().unwrap_or("several").to_owned(),
            format!("{}/{}", own.driver, own.device),
            own.model.as_deref().unwrap_or_default().to_owned(),
            own.status.to_owned(),
            own.capacities_in_words(),
            listed(&own.claims),
        ]
    });
    table::print(out, ["NODE", "DRA DEVICE", "MODEL", "STATUS", "IN USE", "CLAIMS"], rows)
}

fn claims(out: &mut impl Write, rows: &[ClaimRow]) -> io::Result<()> {
    let rows = rows.iter().map(|claim| {
        [
            format!("{}/{}", claim.namespace, claim.name),
            listed(&claim.nodes),
            listed(&claim.pods),
            claim.devices_in_words(),
        ]
    });
    table::print(out, ["CLAIM", "NODES", "PODS", "DEVICES"], rows)
}

fn quotas(out: &mut impl Write, rows: &[QuotaRow], profiles: &[Profile]) -> io::Result<()> {
    let mut lines = Vec::new();
    for quota in rows {
        let mut line: [String; 7] = Default::default();
        line[0] = format!("{}{}", "  ".repeat(quota.depth), quota.name);
        line[6] = quota.problem.clone().unwrap_or_default();
        if !quota.is_valid || quota.resources.is_empty() {
            lines.push(line);
            continue;
        }
        for own in &quota.resources {
            let figures = [Some(own.used), Some(own.wanted), Some(own.min), own.max];
            let text = |value| quota_amount(profiles, &own.resource, value);
            line[1] = own.resource.to_string();
            line[2..6].clone_from_slice(&figures.map(|it| it.map(text).unwrap_or_default()));
            lines.push(line.clone());
        }
    }
    table::print(out, ["QUOTA", "RESOURCE", "USED", "WANTED", "MIN", "MAX", "PROBLEM"], lines)
}

fn gangs(out: &mut impl Write, rows: &[GangRow]) -> io::Result<()> {
    let rows = rows.iter().map(|gang| {
        [
            format!("{}/{}", gang.namespace, gang.name),
            gang.state.name().to_owned(),
            gang.minimum.map(|minimum| minimum.to_string()).unwrap_or_default(),
            gang.running.to_string(),
            (gang.waiting + gang.binding).to_string(),
            gang.succeeded.to_string(),
            gang.message.clone().unwrap_or_default(),
        ]
    });
    let headings = ["GANG", "STATE", "MINIMUM", "RUNNING", "WAITING", "SUCCEEDED", "WHY"];
    table::print(out, headings, rows)
}

fn services(out: &mut impl Write, rows: &[ServiceRow]) -> io::Result<()> {
    let rows = rows.iter().map(|own| {
        let [replicas, waiting, failed, cards, nodes, zones] =
            own.counts().map(|count| count.to_string());
        [
            format!("{}/{}", own.namespace, own.name),
            replicas,
            waiting,
            failed,
            cards,
            nodes,
            zones,
            own.risk(),
        ]
    });
    let headings = [
        "SERVICE",
        "REPLICAS",
        "WAITING",
        "ON FAILED CARDS",
        "CARDS",
        "NODES",
        "ZONES",
        "ENDED BY THE LOSS OF",
    ];
    table::print(out, headings, rows)
}
