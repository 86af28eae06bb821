//! What the kubelet's CPU manager has taken, from its state file and its configuration.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use stowage_api::file::{FileError, Source};
use stowage_api::objects::{Text, Unreadable};
use stowage_api::protocol::cpus::KubeletPolicy;
use stowage_topology::CpuSet;
use walkdir::{DirEntry, WalkDir};

const STATE_FILE: &str = "cpu_manager_state";

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Kubelet {
    /// Its reserved CPUs are only those that the configuration names.
    pub policy: KubeletPolicy,
    /// The CPUs of each pod that it has pinned, by uid.
    pub pins: BTreeMap<String, CpuSet>,
    /// Its topology manager's policy, as a NodeResourceTopology names it.
    pub topology_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct State {
    policy_name: Text,
    entries: Option<BTreeMap<String, BTreeMap<String, CpuSet>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    cpu_manager_policy: Text,
    cpu_manager_policy_options: Option<BTreeMap<String, Text>>,
    #[serde(rename = "reservedSystemCPUs")]
    reserved_system_cpus: Text,
    topology_manager_policy: Text,
    topology_manager_scope: Text,
}

/// Where the kubelet's configuration is.
#[derive(Debug)]
pub struct KubeletConfig {
    /// Its `--config`, which need not exist.
    pub file: PathBuf,
    /// Its `--config-dir`.
    pub drop_ins: Option<PathBuf>,
}

/// What the kubelet's configuration names. A policy that it leaves out is empty.
pub struct KubeletPolicies {
    /// Its `cpuManagerPolicy`.
    pub cpu_manager: String,
    /// Its `topologyManagerPolicy`.
    pub topology_manager: String,
}

impl KubeletConfig {
    /// Fails wherever the agent would fail to read the files.
    pub fn policies(&self) -> Result<KubeletPolicies, FileError> {
        let config = self.read()?;
        self.reserved_cpus(&config)?;
        Ok(KubeletPolicies {
            cpu_manager: config.cpu_manager_policy.to_string(),
            topology_manager: config.topology_manager_policy.to_string(),
        })
    }

    fn reserved_cpus(&self, config: &Config) -> Result<CpuSet, FileError> {
        let parsed = config.reserved_system_cpus.parse();
        parsed.map_err(|cause| {
            FileError::new(self.file.display(), format_args!("reservedSystemCPUs: {cause}"))
        })
    }

    /// Each overrides those before it. The kubelet goes into subfolders too.
    fn files(&self) -> Vec<PathBuf> {
        let entries = self
            .drop_ins
            .iter()
            .flat_map(|folder| WalkDir::new(folder).sort_by_file_name())
            .flatten();
        let is_drop_in =
            |path: &PathBuf| path.extension().is_some_and(|own| own == "conf") && path.is_file();
        std::iter::once(self.file.clone())
            .chain(entries.map(DirEntry::into_path).filter(is_drop_in))
            .collect()
    }

    fn read(&self) -> Result<Config, FileError> {
        let mut merged = json!({});
        for file in self.files() {
            let settings: Map<String, Value> = optional(&file)?;
            json_patch::merge(&mut merged, &settings.into());
        }
        Unreadable::deserialize(merged).map_err(|cause| FileError::new(self.file.display(), cause))
    }
}

/// The kubelet's files, read again when they have been written.
pub(super) struct KubeletFiles {
    state: PathBuf,
    config: KubeletConfig,
    read_at: Option<Vec<Option<(SystemTime, u64)>>>,
    last_good: Option<Kubelet>,
}

impl KubeletFiles {
    pub fn new(kubelet_dir: &Path, config: KubeletConfig) -> Self {
        Self { state: kubelet_dir.join(STATE_FILE), config, read_at: None, last_good: None }
    }

    pub fn last_good(&self) -> Option<&Kubelet> {
        self.last_good.as_ref()
    }

    /// Returns whether the files have changed and been read again.
    pub fn refresh(&mut self) -> Result<bool, FileError> {
        let stamp = |file: &PathBuf| {
            let metadata = fs::metadata(file).ok()?;
            Some((metadata.modified().ok()?, metadata.len()))
        };
        let stamps = Some(self.config.files().iter().chain([&self.state]).map(stamp).collect());
        if stamps == self.read_at {
            return Ok(false);
        }
        (self.last_good, self.read_at) = (Some(self.read()?), stamps);
        Ok(true)
    }

    fn read(&self) -> Result<Kubelet, FileError> {
        let (state, config): (State, Config) = (optional(&self.state)?, self.config.read()?);
        let reserved_cpus = self.config.reserved_cpus(&config)?;
        // A flag can override the configuration, but the state file tells what runs.
        let name = state.policy_name.filled().or(config.cpu_manager_policy.filled());
        let union = |containers: BTreeMap<_, CpuSet>| -> CpuSet {
            containers.into_values().flat_map(|cpus| cpus.0).collect()
        };
        let entries = state.entries.into_iter().flatten();
        Ok(Kubelet {
            pins: entries.map(|(uid, containers)| (uid, union(containers))).collect(),
            topology_policy: topology_policy(&config),
            policy: KubeletPolicy {
                policy: name.as_deref().unwrap_or("none").to_owned(),
                options: config.cpu_manager_policy_options.unwrap_or_default(),
                reserved_cpus,
            },
        })
    }
}

/// A file that is missing or empty gives the defaults.
fn optional<T: DeserializeOwned + Default>(file: &Path) -> Result<T, FileError> {
    if !file.try_exists().map_err(|error| FileError::new(file.display(), error))? {
        return Ok(T::default());
    }
    Source::settings(file)?.parse().map(Option::unwrap_or_default)
}

fn topology_policy(config: &Config) -> String {
    let policy = match &*config.topology_manager_policy {
        "best-effort" => "BestEffort",
        "restricted" => "Restricted",
        "single-numa-node" => "SingleNUMANode",
        _ => return "None".to_owned(),
    };
    let scope = if &*config.topology_manager_scope == "pod" { "Pod" } else { "Container" };
    format!("{policy}{scope}Level")
}
