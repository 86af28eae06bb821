//! The agent's flags for topology and cpusets.

use std::path::PathBuf;
use std::time::Duration;

use stowage_agent::{CpuOptions, KubeletConfig, Paths};
use stowage_api::file::{FileError, Source};

use crate::failure::Failure;
use crate::service::period;

#[derive(clap::Args)]
pub struct CpuArgs {
    /// How often the topology and the kubelet's files are checked for a change
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = period)]
    topology_interval: Duration,
    /// The kubelet's configuration, for its reserved CPUs [default: config.yaml in --kubelet-dir]
    #[arg(long, value_name = "FILE")]
    kubelet_config: Option<PathBuf>,
    /// The kubelet's --config-dir, whose *.conf files override that file
    #[arg(long, value_name = "DIR")]
    kubelet_config_dir: Option<PathBuf>,
    /// Whether to write containers' cpusets
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    apply_cpusets: bool,
    /// Where the host's cgroups are mounted [default: sys/fs/cgroup in --sysroot]
    #[arg(long, value_name = "DIR")]
    cgroup_dir: Option<PathBuf>,
}

impl CpuArgs {
    pub fn options(&self, paths: &Paths) -> Result<CpuOptions, Failure> {
        // A file that is named must exist, or its reserved CPUs would be given out unnoticed.
        if let Some(file) = &self.kubelet_config {
            Source::settings(file)?;
        }
        if let Some(folder) = &self.kubelet_config_dir {
            std::fs::read_dir(folder).map_err(|error| FileError::new(folder.display(), error))?;
        }
        let file = self.kubelet_config.clone().unwrap_or_else(|| paths.kubelet.join("config.yaml"));
        if !file.exists() && self.kubelet_config_dir.is_none() {
            tracing::warn!(
                "{} is missing, so the kubelet is taken to reserve no CPUs: name its configuration with --kubelet-config or --kubelet-config-dir",
                file.display()
            );
        }
        let cgroups =
            self.cgroup_dir.clone().unwrap_or_else(|| paths.sysroot.join("sys/fs/cgroup"));
        Ok(CpuOptions {
            interval: self.topology_interval,
            kubelet_config: KubeletConfig { file, drop_ins: self.kubelet_config_dir.clone() },
            cgroups: self.apply_cpusets.then_some(cgroups),
        })
    }
}
