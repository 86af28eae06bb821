//! A list of nodes and a list of pods, with the columns of Alibaba's GPU trace of 2023.

use std::collections::BTreeSet;

use stowage_api::file::{FileError, Source};

use super::Protocol;
use crate::csv_file::{Columns, Row, read_rows};

/// The largest list, in bytes.
pub const SIZE_LIMIT: u64 = 64 << 20;
/// The thousandths in one GPU.
pub const WHOLE: u32 = 1000;

const MOST_NODES: usize = 100_000;
const MOST_PODS: usize = 1_000_000;
const MOST_ARRIVALS: u64 = 5_000_000;
const MOST_CARDS: u32 = 64;

const NODE_COLUMNS: Columns =
    Columns { required: &["cpu_milli", "memory_mib", "gpu"], optional: &["model"] };
const POD_COLUMNS: Columns = Columns {
    required: &["cpu_milli", "memory_mib", "num_gpu", "gpu_milli"],
    optional: &["gpu_spec"],
};

/// One row of the list of nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceNode {
    /// Allocatable CPU, in millicores.
    pub cpu: i64,
    /// Allocatable memory, in MiB.
    pub memory: i64,
    /// Its number of GPUs.
    pub cards: u32,
    /// Their model, in capitals.
    pub model: String,
}

/// One row of the list of pods.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TracePod {
    /// Requested CPU, in millicores.
    pub cpu: i64,
    /// Requested memory, in MiB.
    pub memory: i64,
    /// How many GPUs it wants.
    pub cards: u32,
    /// How many thousandths of each of those GPUs it wants.
    pub milli: u32,
    /// The models that it accepts, in capitals and in order; empty for any.
    pub models: Vec<String>,
}

impl TracePod {
    /// Thousandths of a GPU in all.
    pub fn demand(&self) -> u64 {
        u64::from(self.cards * self.milli)
    }

    pub(super) fn accepts(&self, model: &str) -> bool {
        self.models.is_empty() || self.models.iter().any(|accepted| accepted == model)
    }
}

/// Nodes and pods that can be replayed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace {
    machines: Vec<TraceNode>,
    jobs: Vec<TracePod>,
    capacity: u64,
    warnings: Vec<String>,
}

impl Trace {
    /// Reads the two CSV files.
    pub fn read(nodes: &Source, pods: &Source) -> Result<Self, FileError> {
        let mut warnings = Vec::new();
        let machines = read_rows(nodes, &NODE_COLUMNS, MOST_NODES, &mut warnings, machine)?;
        let jobs = read_rows(pods, &POD_COLUMNS, MOST_PODS, &mut warnings, job)?;
        let capacity: u64 = machines.iter().map(|machine| u64::from(machine.cards * WHOLE)).sum();
        let demand: u64 = jobs.iter().map(TracePod::demand).sum();
        if capacity == 0 {
            return Err(FileError::new(&nodes.name, "no node has a GPU"));
        }
        if demand == 0 {
            return Err(FileError::new(&pods.name, "no pod asks for a GPU"));
        }
        let most_demand = capacity * Protocol::Departures.last_percent() / 100;
        if most_demand * jobs.len() as u64 / demand > MOST_ARRIVALS {
            let cause = "these pods ask for so little of the GPUs that a run could pass the limit of 5,000,000 arrivals";
            return Err(FileError::new(&pods.name, cause));
        }
        Ok(Self { machines, jobs, capacity, warnings })
    }

    /// The nodes, in the order of their file.
    pub fn machines(&self) -> &[TraceNode] {
        &self.machines
    }

    /// The pods, in the order of their file.
    pub fn jobs(&self) -> &[TracePod] {
        &self.jobs
    }

    /// Thousandths of a GPU on all nodes.
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// Columns that were ignored although they look like optional ones.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Models that pods name and no node has.
    pub fn unknown_models(&self) -> BTreeSet<&str> {
        let known: BTreeSet<&str> = self.machines.iter().map(|machine| &*machine.model).collect();
        let named = self.jobs.iter().flat_map(|job| &job.models).map(String::as_str);
        named.filter(|model| !known.contains(model)).collect()
    }
}

fn machine(row: &Row<'_>) -> Result<TraceNode, FileError> {
    let model = row.text("model").to_uppercase();
    if model.contains('|') {
        return Err(row.error("model", "a node has one model"));
    }
    Ok(TraceNode {
        cpu: row.number("cpu_milli", u32::MAX)?.into(),
        memory: row.number("memory_mib", u32::MAX)?.into(),
        cards: row.number("gpu", MOST_CARDS)?,
        model,
    })
}

fn job(row: &Row<'_>) -> Result<TracePod, FileError> {
    let cpu = row.number("cpu_milli", u32::MAX)?.into();
    let memory = row.number("memory_mib", u32::MAX)?.into();
    let (cards, milli) = (row.number("num_gpu", MOST_CARDS)?, row.number("gpu_milli", WHOLE)?);
    let expected = match (cards, milli) {
        (0, 1..) => Some("0 for a pod without GPUs"),
        (1, 0) => Some("from 1 to 1000 for a pod with one GPU"),
        (2.., ..WHOLE) => Some("1000 for a pod with several GPUs"),
        _ => None,
    };
    if let Some(expected) = expected {
        return Err(row.error("gpu_milli", format_args!("{milli} should be {expected}")));
    }
    let named = row.text("gpu_spec").split('|').map(|model| model.trim().to_uppercase());
    let models: BTreeSet<String> = named.filter(|model| cards > 0 && !model.is_empty()).collect();
    Ok(TracePod { cpu, memory, cards, milli, models: models.into_iter().collect() })
}
