//! The flags of every command that schedules.

use std::path::{Path, PathBuf};

use stowage_api::config::Config;
use stowage_api::file::Source;
use stowage_api::translate::selector;
use stowage_api::{Translator, profile};
use stowage_core::model::Selector;

use crate::failure::Failure;

#[derive(clap::Args)]
pub struct ProfileArgs {
    /// Config file; HAMi's device config works as it is
    #[arg(long, value_name = "FILE", alias = "device-config-file")]
    config: Option<PathBuf>,
    /// A device profile to use beside the built-in ones; may be repeated
    #[arg(long = "profile", value_name = "FILE")]
    profiles: Vec<PathBuf>,
}

impl ProfileArgs {
    pub fn config(&self) -> Result<Config, Failure> {
        Ok(match &self.config {
            Some(path) => Config::parse(&Source::settings(path)?)?,
            None => Config::default(),
        })
    }

    pub fn translator(&self, config: &Config) -> Result<Translator, Failure> {
        let files = self.profiles.iter().map(|path| Source::settings(path));
        let profiles = profile::load(&files.collect::<Result<Vec<_>, _>>()?, config)?;
        Translator::new(profiles, config).map_err(Failure::Input)
    }
}

#[derive(clap::Args)]
pub struct EngineArgs {
    #[command(flatten)]
    files: ProfileArgs,
    /// How to choose both node and card [default: fragmentation; for extender, binpack for
    /// nodes and spread for cards]
    #[arg(long, value_parser = ["fragmentation", "binpack", "spread"])]
    policy: Option<String>,
    /// How to choose the node: fragmentation, binpack or spread
    #[arg(long, value_name = "POLICY")]
    node_scheduler_policy: Option<String>,
    /// How to choose the card: fragmentation, binpack, spread, topology-aware, numa, mutex, or
    /// several with commas
    #[arg(long, value_name = "POLICY")]
    gpu_scheduler_policy: Option<String>,
    /// Place pods only on the nodes with these labels, written as for kubectl -l
    #[arg(long, value_name = "SELECTOR", value_parser = selector::parse)]
    node_selector: Option<Selector>,
}

impl EngineArgs {
    /// The config and the profiles that the flags name.
    pub fn input_files(&self) -> impl Iterator<Item = &Path> {
        self.files.config.iter().chain(&self.files.profiles).map(PathBuf::as_path)
    }

    pub fn translator(&self) -> Result<Translator, Failure> {
        self.translator_with(&self.config()?)
    }

    /// With HAMi's policies where none are chosen, for a command that stands in for HAMi's.
    pub fn translator_like_hami(&self) -> Result<Translator, Failure> {
        let mut config = self.config()?;
        config.scheduling.node_policy.get_or_insert_with(|| "binpack".to_owned());
        config.scheduling.device_policy.get_or_insert_with(|| "spread".to_owned());
        self.translator_with(&config)
    }

    fn translator_with(&self, config: &Config) -> Result<Translator, Failure> {
        Ok(self
            .files
            .translator(config)?
            .confined_to(self.node_selector.clone().unwrap_or_default()))
    }

    fn config(&self) -> Result<Config, Failure> {
        let mut config = self.files.config()?;
        let scheduling = &mut config.scheduling;
        for (policy, flag) in [
            (&mut scheduling.node_policy, &self.node_scheduler_policy),
            (&mut scheduling.device_policy, &self.gpu_scheduler_policy),
        ] {
            if let Some(chosen) = flag.as_ref().or(self.policy.as_ref()) {
                *policy = Some(chosen.clone());
            }
        }
        Ok(config)
    }
}
