//! A simulation's outcome for people: pods, cards, quotas, and why the rest wait.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use stowage_api::Profile;
use stowage_api::keys::DEVICE_CLASS_QUOTA;
use stowage_api::protocol::cpus::{self, NumaResources, Status};
use stowage_api::protocol::record;
use stowage_api::wording::printable;
use stowage_api::wording::{self, Figure, counted};
use stowage_core::NodeReport;
use stowage_core::model::Amount;
use stowage_core::quota::QuotaReport;
use stowage_sim::{Outcome, PodOutcome};

use crate::table;

const BAR_WIDTH: Amount = 10;
/// How many pods are named above a reason that they share.
const NAMED: usize = 3;

pub fn print(out: &mut impl Write, outcome: &Outcome, profiles: &[Profile]) -> io::Result<()> {
    let pods = outcome.pods.iter().map(|pod| {
        let since = pod.bound_at.map(|at| format!("{}s", at.as_secs_f64())).unwrap_or_default();
        let node = pod.node.as_deref().unwrap_or_default().to_owned();
        [name(pod), pod.state.name().to_owned(), node, since, slices(pod, profiles)]
    });
    table::print(out, ["POD", "STATE", "NODE", "BOUND", "SLICES"], pods)?;
    table::print(
        out,
        ["POD", "NODE", "CPUS", "NUMA NODES"],
        outcome.pods.iter().filter_map(cpu_row),
    )?;
    table::print(
        out,
        ["POD", "CLAIM", "REQUEST", "DEVICE", "SHARE"],
        outcome.pods.iter().flat_map(claim_rows),
    )?;
    let cards = outcome.nodes.iter().flat_map(|node| card_rows(node, profiles));
    table::print(
        out,
        ["NODE", "CARD", "MODEL", "FULL", "MEMORY (MiB)", "CORES", "TENANTS"],
        cards,
    )?;
    let quotas = outcome.quotas.iter().flat_map(quota_rows);
    table::print(out, ["QUOTA", "RESOURCE", "USED", "WANTED", "MIN", "MAX"], quotas)?;
    let reservations = outcome.reservations.iter().map(|own| {
        let node = own.node.as_deref().unwrap_or_default().to_owned();
        [own.name.to_string(), own.phase.to_owned(), node, own.message.clone().unwrap_or_default()]
    });
    table::print(out, ["RESERVATION", "PHASE", "NODE", "WHY"], reservations)?;
    print_reasons(out, &outcome.pods)?;

    let mut states = BTreeMap::new();
    outcome.pods.iter().for_each(|pod| *states.entry(pod.state).or_insert(0) += 1);
    let states = states.iter().map(|(state, pods)| format!("{} {}", Figure(*pods), state.name()));
    let (pods, nodes) = (outcome.pods.len() as Amount, outcome.nodes.len() as Amount);
    let states = states.collect::<Vec<_>>().join(", ");
    let colon = if states.is_empty() { "" } else { ": " };
    writeln!(out, "{} on {}{colon}{states}", counted(pods, "pod"), counted(nodes, "node"))
}

fn name(pod: &PodOutcome) -> String {
    format!("{}/{}", pod.namespace, pod.name)
}

/// Equal slices in a row are given once: `GPU-0 GPU-1 (3,000 MiB, 30 cores)`.
fn slices(pod: &PodOutcome, profiles: &[Profile]) -> String {
    let records =
        profiles.iter().filter_map(|profile| pod.annotations.get(&profile.record.allocated));
    let entries: Vec<_> =
        records.flat_map(|text| record::decode(text).unwrap_or_default()).flatten().collect();
    let runs = entries.chunk_by(|a, b| (a.memory, a.cores) == (b.memory, b.cores)).map(|run| {
        let ids = match run {
            [first, _, .., last] => format!("{} cards, {} to {}", run.len(), first.id, last.id),
            _ => run.iter().map(|entry| entry.id).collect::<Vec<_>>().join(" "),
        };
        format!("{ids} ({} MiB, {} cores)", Figure::from(run[0].memory), run[0].cores)
    });
    runs.collect::<Vec<_>>().join("; ")
}

/// One for each device of each of the pod's ResourceClaims.
fn claim_rows(pod: &PodOutcome) -> Vec<[String; 5]> {
    let mut rows = Vec::new();
    for claim in &pod.claims {
        for result in claim.allocation["devices"]["results"].as_array().into_iter().flatten() {
            let [request, driver, pool, device] = ["request", "driver", "pool", "device"]
                .map(|key| result[key].as_str().unwrap_or_default());
            let consumed = result["consumedCapacity"].as_object().into_iter().flatten();
            let share =
                Vec::from_iter(consumed.map(|(name, amount)| {
                    format!("{} {name}", amount.as_str().unwrap_or_default())
                }));
            rows.push([
                name(pod),
                claim.name.to_string(),
                request.to_owned(),
                format!("{driver}/{pool}/{device}"),
                share.join(", "),
            ]);
        }
    }
    rows
}

/// For a pod that has CPUs of its own or is confined to NUMA nodes.
fn cpu_row(pod: &PodOutcome) -> Option<[String; 4]> {
    let status = serde_json::from_str(pod.annotations.get(cpus::STATUS)?).ok();
    let Status { cpuset, numa_node_resources } = status.filter(|own| *own != Status::default())?;
    let share = |NumaResources { node, resources }: &NumaResources| {
        let amounts = resources.iter().map(|(name, amount)| format!("{amount} {name}"));
        format!("{node} ({})", amounts.collect::<Vec<_>>().join(", "))
    };
    let cpus = if cpuset.0.is_empty() { "shared".to_owned() } else { cpuset.to_string() };
    let shares = numa_node_resources.iter().map(share).collect::<Vec<_>>().join("; ");
    Some([name(pod), pod.node.as_deref()?.to_owned(), cpus, shares])
}

fn card_rows(report: &NodeReport, profiles: &[Profile]) -> Vec<[String; 7]> {
    let node = || report.node.name.to_string();
    let of = |used: u64, all: u32| format!("{}/{}", Figure(used.into()), Figure::from(all));
    let mut rows = Vec::new();
    for (inventory, usage) in report.node.inventories.iter().zip(&report.cards) {
        for (card, used) in inventory.cards.iter().zip(usage) {
            let remark = match card {
                _ if inventory.closed.is_some() => " (closed)",
                _ if !card.healthy => " (unhealthy)",
                _ if card.cordoned => " (cordoned)",
                _ => "",
            };
            let shares =
                [(used.memory, card.memory), (used.cores, card.cores), (used.slots, card.slots)];
            let full = shares.map(|(used, all)| filled(used.into(), all.into())).into_iter().max();
            let [memory, cores, tenants] = shares.map(|(used, all)| of(used, all));
            let model = format!("{}{remark}", card.model);
            rows.push([
                node(),
                card.id.to_string(),
                model,
                bar(full.unwrap_or(0)),
                memory,
                cores,
                tenants,
            ]);
        }
    }
    for &(kind, used, all) in &report.counted {
        let (cards, model) =
            (format!("{used} of {all}"), format!("{} by count", profiles[kind.0].resources.count));
        rows.push([
            node(),
            cards,
            model,
            bar(filled(used, all)),
            String::new(),
            String::new(),
            String::new(),
        ]);
    }
    rows
}

/// Rounded so that only an idle card looks empty, and only a full one full.
fn filled(used: Amount, all: Amount) -> Amount {
    if used == 0 || all == 0 { 0 } else { (used * BAR_WIDTH / all).clamp(1, BAR_WIDTH) }
}

fn bar(filled: Amount) -> String {
    (0..BAR_WIDTH).map(|cell| if cell < filled { '█' } else { '░' }).collect()
}

fn quota_rows(quota: &QuotaReport) -> Vec<[String; 6]> {
    if let Some(problem) = quota.problem.as_ref().filter(|_| !quota.is_valid()) {
        let mut row: [String; 6] = Default::default();
        (row[0], row[1]) =
            (quota.name.to_string(), format!("not valid: {}", wording::quota_problem(problem)));
        return vec![row];
    }
    let rows = quota.resources.iter().map(|line| {
        let amount = |amount| match line.resource.split_once(DEVICE_CLASS_QUOTA) {
            Some(_) => wording::quota_amount(&[], &line.resource, amount),
            None if line.is_in_thousandths || &*line.resource == "cpu" => wording::cards(amount),
            None => wording::amount(&line.resource, amount),
        };
        let (name, max) = (quota.name.to_string(), line.max.map(amount).unwrap_or_default());
        [
            name,
            line.resource.to_string(),
            amount(line.used),
            amount(line.request),
            amount(line.min),
            max,
        ]
    });
    rows.collect()
}

fn print_reasons(out: &mut impl Write, pods: &[PodOutcome]) -> io::Result<()> {
    let mut groups: Vec<(&str, Vec<&PodOutcome>)> = Vec::new();
    let mut positions = HashMap::new();
    for pod in pods {
        let Some(reason) = pod.message.as_deref().or(pod.eviction.as_deref()) else { continue };
        let position = *positions.entry((pod.state.name(), reason)).or_insert(groups.len());
        if position == groups.len() {
            groups.push((reason, Vec::new()));
        }
        groups[position].1.push(pod);
    }
    for (reason, pods) in groups {
        let mut names = pods.iter().take(NAMED).map(|pod| name(pod)).collect::<Vec<_>>().join(", ");
        if pods.len() > NAMED {
            names = format!("{names} and {} more", pods.len() - NAMED);
        }
        writeln!(
            out,
            "{}: {}\n  {}\n",
            pods[0].state.name(),
            printable(&names),
            printable(reason)
        )?;
    }
    Ok(())
}
