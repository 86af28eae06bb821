//! The agent's flags for devices.

use std::path::PathBuf;
use std::time::Duration;

use stowage_agent::devices::{Enforcement, Limiter, Options, Overrides, Sharing};
use stowage_api::Profile;
use stowage_api::config::Config;
use stowage_api::file::Source;

use crate::failure::Failure;
use crate::service::period;

#[derive(clap::Args)]
#[command(next_help_heading = "Devices")]
pub struct DeviceArgs {
    /// Lists devices that NVML does not find; read again when it changes
    #[arg(long, value_name = "FILE")]
    inventory: Option<PathBuf>,
    /// Settings for single nodes, in the form of HAMi's config.json; they outrank the flags
    #[arg(long, value_name = "FILE")]
    node_config: Option<PathBuf>,
    /// How many containers may share a card [default: the config's deviceSplitCount, or 10]
    #[arg(long, value_name = "N")]
    device_split_count: Option<u32>,
    /// Offer this multiple of each card's memory [default: the config's deviceMemoryScaling, or 1]
    #[arg(long, value_name = "FACTOR")]
    device_memory_scaling: Option<f64>,
    /// Offer this multiple of each card's cores [default: the config's deviceCoreScaling, or 1]
    #[arg(long, value_name = "FACTOR", alias = "device-cores-scaling")]
    device_core_scaling: Option<f64>,
    /// List the cards' memory and cores in the node's status, so that autoscalers add nodes for slices
    #[arg(long, value_name = "BOOL", default_value_t = false, action = clap::ArgAction::Set)]
    list_totals: bool,
    /// The NVML library; without it the node has no NVIDIA cards
    #[arg(long, value_name = "FILE", default_value = "libnvidia-ml.so.1")]
    nvml_library: PathBuf,
    /// How long a card stays out after a fault before it is checked again
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = period)]
    recheck_after: Duration,
    /// What holds a container to its slice of an NVIDIA card
    #[arg(long, value_enum, default_value = "limiter")]
    enforcement: Enforcer,
    /// Our own library [default: libstowage_limiter.so beside this program]
    #[arg(long, value_name = "FILE")]
    limiter_library: Option<PathBuf>,
    /// Where HAMi-core's library is on the host
    #[arg(long, value_name = "FILE", default_value = "/usr/local/vgpu/libvgpu.so")]
    hami_core_library: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Enforcer {
    /// Our own library
    Limiter,
    /// Nothing: containers are trusted
    None,
    /// HAMi's library
    HamiCore,
}

impl DeviceArgs {
    pub fn options(
        &self,
        node: &str,
        config: &Config,
        profiles: &[Profile],
    ) -> Result<Options, Failure> {
        let flags = Overrides {
            split_count: self.device_split_count,
            memory_scaling: self.device_memory_scaling,
            core_scaling: self.device_core_scaling,
            ..Overrides::default()
        };
        flags.check().map_err(Failure::Input)?;
        let of_node = match &self.node_config {
            Some(path) => Overrides::of_node(&Source::settings(path)?, node)?,
            None => Overrides::default(),
        };
        let sharing = |profile| {
            Overrides::of_config(config, profile).map(|own| Sharing::of([&own, &flags, &of_node]))
        };
        Ok(Options {
            inventory: self.inventory.clone(),
            sharing: profiles.iter().map(sharing).collect::<Result<_, _>>()?,
            nvml_library: self.nvml_library.clone(),
            recheck_after: self.recheck_after,
            lists_totals: self.list_totals,
            enforcement: match self.enforcement {
                Enforcer::Limiter => Enforcement::Limiter(Limiter::new(
                    self.limiter_library.clone(),
                    config,
                    profiles,
                )?),
                Enforcer::None => Enforcement::None,
                Enforcer::HamiCore => {
                    Enforcement::HamiCore { library: std::path::absolute(&self.hami_core_library)? }
                }
            },
        })
    }
}
