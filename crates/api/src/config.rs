//! The config file: HAMi's device config, plus a `scheduling` section of our own.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use stowage_core::Settings;

use crate::file::{FileError, Source};
use crate::objects::Unreadable;
use crate::profile::Profile;

/// A config file. The default is what applies without one.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// How to schedule.
    pub scheduling: Scheduling,
    file: String,
    /// Changes to the profiles of these names.
    sections: BTreeMap<String, Value>,
}

/// How to schedule.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Scheduling {
    /// The choice of node, unless a pod makes its own.
    pub node_policy: String,
    /// The choice of card, unless a pod makes its own.
    pub device_policy: String,
    /// Evict pods of lower priority.
    pub preemption: bool,
    /// Evict pods that run on another quota's guarantee.
    pub reclaim: bool,
    /// How long a gang waits before freed room is kept for it.
    #[serde(deserialize_with = "crate::duration::deserialize")]
    pub reserve_after: Duration,
}

impl Default for Scheduling {
    fn default() -> Self {
        let Settings { preempt, reclaim, reserve_after } = Settings::default();
        let (node_policy, device_policy) = ("binpack".to_owned(), "spread".to_owned());
        Self { node_policy, device_policy, preemption: preempt, reclaim, reserve_after }
    }
}

/// A vendor's section. HAMi's plugins read the same file, so other keys are no error.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Section {
    resource_count_name: Option<String>,
    resource_memory_name: Option<String>,
    resource_memory_percentage_name: Option<String>,
    resource_core_name: Option<String>,
    resource_priority_name: Option<String>,
    default_memory: Option<u32>,
    default_cores: Option<u32>,
    #[serde(rename = "defaultGPUNum")]
    default_count: Option<u32>,
    memory_factor: Option<u32>,
    runtime_class_name: Option<String>,
}

impl Config {
    /// Reads a config file.
    pub fn parse(source: &Source) -> Result<Self, FileError> {
        #[derive(Deserialize)]
        struct Own {
            scheduling: Option<Scheduling>,
        }
        let mut sections = source.parse::<Option<BTreeMap<String, Value>>>()?.unwrap_or_default();
        sections.retain(|_, section| !section.is_null());
        if sections.is_empty() {
            return Err(FileError::new(
                &source.name,
                "the config is empty: leave out --config to use the defaults",
            ));
        }
        let scheduling = source.parse::<Own>()?.scheduling.unwrap_or_default();
        Ok(Self { scheduling, file: source.name.clone(), sections })
    }

    /// Applies the profile's section, if there is one.
    pub(crate) fn adjust(&self, profile: &mut Profile) -> Result<(), FileError> {
        let Some(section) = self.sections.get(&profile.name) else { return Ok(()) };
        let section: Section = Unreadable::guard(section).map_err(|error| {
            FileError::new(&self.file, format_args!("{}.{error}", profile.name))
        })?;
        let filled = |name: Option<String>| name.filter(|name| !name.is_empty());
        let Profile { resources, defaults, units, admission, .. } = profile;
        if let Some(name) = filled(section.resource_count_name) {
            resources.count = name;
        }
        for (own, configured) in [
            (&mut resources.memory, section.resource_memory_name),
            (&mut resources.memory_percent, section.resource_memory_percentage_name),
            (&mut resources.cores, section.resource_core_name),
            (&mut resources.priority, section.resource_priority_name),
            (&mut admission.runtime_class, section.runtime_class_name),
        ] {
            *own = filled(configured).or(own.take());
        }
        defaults.memory = section.default_memory.unwrap_or(defaults.memory);
        defaults.cores = section.default_cores.unwrap_or(defaults.cores);
        defaults.count = section.default_count.unwrap_or(defaults.count);
        units.memory = units.memory.saturating_mul(section.memory_factor.unwrap_or(1).max(1));
        Ok(())
    }
}
