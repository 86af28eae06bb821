//! Processors, and the cores, sockets and caches that they share.

use std::collections::BTreeMap;
use std::path::Path;

use crate::sysfs::{self, Error};
use crate::{CpuSet, NumaNode};

const CPUS: &str = "sys/devices/system/cpu";
const SMT_SWITCH: &str = "smt/active";
const TURBO_SWITCH: &str = "intel_pstate/no_turbo";
const CORE_FILES: [&str; 4] =
    ["thread_siblings_list", "thread_siblings", "core_cpus_list", "core_cpus"];
const SOCKET_FILES: [&str; 4] =
    ["core_siblings_list", "core_siblings", "package_cpus_list", "package_cpus"];

/// Facts about a machine's CPUs as a whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Basics {
    /// The model's name.
    pub model: Option<String>,
    /// The vendor's id.
    pub vendor: Option<String>,
    /// Whether cores run more than one thread.
    pub hyper_threading: bool,
    /// Whether Intel's turbo mode is known to be on.
    pub turbo: bool,
    /// The ways of the L3 cache that can be allocated, in hexadecimal.
    pub l3_mask: Option<String>,
}

/// One CPU that is online.
///
/// Cores and sockets are numbered from zero over the whole machine, in order of their first CPU.
/// The kernel's own ids repeat, have gaps, and can be negative.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Processor {
    /// The kernel's number for this CPU, as used in cpusets.
    pub cpu: u32,
    /// The core's number, which the threads of one core share.
    pub core: u32,
    /// The number of the socket that holds the core.
    pub socket: u32,
    /// The kernel's id for its NUMA node.
    pub node: Option<u32>,
    /// The id of each of its caches, by a name such as `L1d` or `L3`.
    pub caches: BTreeMap<String, u32>,
}

/// Numbers sets of CPUs in the order in which they first appear.
#[derive(Default)]
struct Numbering(BTreeMap<CpuSet, u32>);

impl Numbering {
    fn of(&mut self, set: CpuSet) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(set).or_insert(next)
    }

    fn of_siblings(&mut self, cpu: u32, folder: &Path, files: &[&str]) -> Result<u32, Error> {
        let siblings = sysfs::cpus(folder, files)?;
        if !siblings.0.contains(&cpu) {
            return Err(Error::new(
                &folder.join(files[0]),
                format!("CPU {cpu} is not among its own siblings"),
            ));
        }
        Ok(self.of(siblings))
    }
}

/// The contents of a few small files, at least one of which changes whenever the CPU topology does.
pub(crate) type ChangeIndicators = [Option<String>; 4];

pub(crate) fn change_indicators(root: &Path) -> ChangeIndicators {
    let folder = root.join(CPUS);
    ["online", "present", SMT_SWITCH, TURBO_SWITCH].map(|file| sysfs::text(&folder.join(file)))
}

/// The CPUs that are online, and the numbers of those that are not.
pub(crate) fn processors(
    root: &Path,
    nodes: &[NumaNode],
) -> Result<(Vec<Processor>, CpuSet), Error> {
    let folder = root.join(CPUS);
    let online = sysfs::cpus(&folder, &["online"])?;
    if online.0.is_empty() {
        return Err(Error::new(&folder.join("online"), "it lists no CPU"));
    }
    let (mut cores, mut sockets) = <(Numbering, Numbering)>::default();
    let mut unnamed_caches = BTreeMap::new();
    let mut processors = Vec::new();
    for &cpu in &online.0 {
        let own = folder.join(format!("cpu{cpu}"));
        let (topology, indexes) =
            (own.join("topology"), sysfs::numbered(&own.join("cache"), "index", ""));
        processors.push(Processor {
            cpu,
            core: cores.of_siblings(cpu, &topology, &CORE_FILES)?,
            socket: sockets.of_siblings(cpu, &topology, &SOCKET_FILES)?,
            node: nodes.iter().find(|node| node.cpus.0.contains(&cpu)).map(|node| node.id),
            caches: indexes
                .iter()
                .filter_map(|(_, index)| cache(index, &mut unnamed_caches))
                .collect(),
        });
    }
    let present = sysfs::cpus(&folder, &["present"]).unwrap_or_default();
    Ok((processors, present.0.difference(&online.0).copied().collect()))
}

/// A cache's name and id. Where the kernel gives no id, caches are numbered like cores.
fn cache(folder: &Path, unnamed: &mut BTreeMap<String, Numbering>) -> Option<(String, u32)> {
    let letter = match &*sysfs::text(&folder.join("type"))? {
        "Data" => "d",
        "Instruction" => "i",
        "Unified" => "",
        _ => return None,
    };
    let name = format!("L{}{letter}", sysfs::number::<u8>(&folder.join("level"))?);
    let id = sysfs::number(&folder.join("id")).or_else(|| {
        let sharers = sysfs::cpus(folder, &["shared_cpu_map", "shared_cpu_list"]).ok()?;
        Some(unnamed.entry(name.clone()).or_default().of(sharers))
    })?;
    Some((name, id))
}

pub(crate) fn basics(root: &Path, processors: &[Processor]) -> Basics {
    let cpuinfo = sysfs::text(&root.join("proc/cpuinfo")).unwrap_or_default();
    let field = |name: &str| {
        let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
        let (_, value) = fields.find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?;
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    };
    let switch = |file: &str| sysfs::number::<u8>(&root.join(CPUS).join(file));
    let cores = processors.iter().map(|own| own.core as usize + 1).max().unwrap_or(0);
    Basics {
        model: field("model name"),
        vendor: field("vendor_id"),
        hyper_threading: switch(SMT_SWITCH).map_or(cores < processors.len(), |active| active == 1),
        turbo: switch(TURBO_SWITCH) == Some(0),
        l3_mask: sysfs::text(&root.join("sys/fs/resctrl/info/L3/cbm_mask")),
    }
}
