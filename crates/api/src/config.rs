//! The config file: HAMi's device config, plus a `scheduling` section of our own.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};
use serde_json::{Value, json};
use stowage_core::{Order, Settings};

use crate::file::{FileError, Source};
use crate::objects::Text;
use crate::profile::{Profile, document};
use crate::spelling;
use crate::translate::policy;

const OWN_SECTION: &str = "scheduling";

/// The profile's paths and the config keys that set them, for a profile without `config.keys`.
const USUAL_KEYS: [(&str, &str); 12] = [
    ("resources.count", "resourceCountName"),
    ("resources.memory", "resourceMemoryName"),
    ("resources.memoryPercent", "resourceMemoryPercentageName"),
    ("resources.cores", "resourceCoreName"),
    ("resources.priority", "resourcePriorityName"),
    ("defaults.count", "defaultGPUNum"),
    ("defaults.memory", "defaultMemory"),
    ("defaults.cores", "defaultCores"),
    ("units.memoryFactor", "memoryFactor"),
    ("admission.runtimeClass", "runtimeClassName"),
    ("admission.overwriteEnv", "overwriteEnv"),
    ("admission.corePolicy", "gpuCorePolicy"),
];

/// Keys for HAMi's device plugins or its older releases. They set nothing here, and must not be
/// reported as typos.
const OTHER_KEYS: [&str; 16] = [
    "aiCPU",
    "aiCore",
    "chipName",
    "deviceCoreScaling",
    "deviceMemoryScaling",
    "deviceSplitCount",
    "disableCoreLimit",
    "enableNumaTopology",
    "knownMigGeometries",
    "libCudaLogLevel",
    "migProfileAllowlist",
    "preConfiguredDeviceMemory",
    "resourceName",
    "resourceNameVGCU",
    "resourceNameVGCUPercentage",
    "resourcePercentageName",
];

/// Sections that are accepted and ignored for the same reason.
const OTHER_SECTIONS: [&str; 1] = ["iluvatar"];

/// A config file. The default is what applies without one.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The `scheduling` section.
    pub scheduling: Scheduling,
    file: String,
    /// All sections by name. Those of vendors change their profiles.
    sections: BTreeMap<String, Value>,
}

/// The config's `scheduling` section.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Scheduling {
    /// The policy for choosing a node, unless the pod's annotation names one.
    pub node_policy: Option<String>,
    /// The policy for choosing a card, unless the pod's annotation names one.
    pub device_policy: Option<String>,
    /// Whether a pod may evict pods of lower priority.
    pub preemption: bool,
    /// Whether a quota may evict pods that run on its guarantee or its share.
    pub reclaim: bool,
    /// Whether running pods are moved so that a waiting pod or gang fits.
    pub consolidation: bool,
    /// How long a pod or gang waits before freed capacity is reserved for it.
    #[serde(deserialize_with = "crate::duration::deserialize")]
    pub reserve_after: Duration,
    /// How long a pod or gang runs before it may be evicted or moved.
    #[serde(deserialize_with = "crate::duration::deserialize")]
    pub minimum_runtime: Duration,
    /// Who goes first among pods of equal priority.
    #[serde(deserialize_with = "order")]
    pub order: Order,
    /// After this long, a GPU-hour counts half as much towards a team's recent usage.
    #[serde(deserialize_with = "half_life")]
    pub usage_half_life: Duration,
    /// How long a pod that has a controller stays on a card that needs a reset.
    #[serde(deserialize_with = "timeout")]
    pub failed_card_timeout: Option<Duration>,
    /// How long a gang below its minimum keeps cards that another pod needs.
    #[serde(deserialize_with = "timeout")]
    pub broken_gang_timeout: Option<Duration>,
}

/// A duration, or `never`.
fn timeout<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    let text = Text::deserialize(from)?;
    let time = (!text.trim().eq_ignore_ascii_case("never")).then(|| crate::duration::parse(&text));
    time.transpose().map_err(|cause| de::Error::custom(format_args!("{cause}, nor is it `never`")))
}

fn order<'de, D: Deserializer<'de>>(from: D) -> Result<Order, D::Error> {
    policy::order(&Text::deserialize(from)?).map_err(de::Error::custom)
}

fn half_life<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let time = Some(crate::duration::deserialize(from)?).filter(|time| time.as_secs() > 0);
    time.ok_or_else(|| de::Error::custom("must be at least 1s"))
}

impl Default for Scheduling {
    fn default() -> Self {
        let defaults = Settings::default();
        Self {
            node_policy: None,
            device_policy: None,
            preemption: defaults.preempt,
            reclaim: defaults.reclaim,
            consolidation: defaults.consolidate,
            reserve_after: defaults.reserve_after,
            minimum_runtime: defaults.minimum_runtime,
            order: defaults.order,
            usage_half_life: defaults.usage_half_life,
            failed_card_timeout: defaults.failed_card_timeout,
            broken_gang_timeout: defaults.broken_gang_timeout,
        }
    }
}

impl Scheduling {
    /// The part of it that the core reads.
    pub fn settings(&self) -> Settings {
        Settings {
            preempt: self.preemption,
            reclaim: self.reclaim,
            consolidate: self.consolidation,
            reserve_after: self.reserve_after,
            minimum_runtime: self.minimum_runtime,
            order: self.order,
            usage_half_life: self.usage_half_life,
            failed_card_timeout: self.failed_card_timeout,
            broken_gang_timeout: self.broken_gang_timeout,
        }
    }
}

/// The config's changes to one profile, or to one variant of a family.
pub(crate) struct Changes<'a> {
    /// The variant, which is laid over its file first.
    pub variant: Option<Value>,
    file: &'a str,
    /// The path of the config's entry for the variant.
    entry: Option<String>,
    keys: Vec<(&'a str, &'a str)>,
    /// The path in the profile, the path in the config, and the value.
    settings: Vec<(&'a str, String, &'a Value)>,
}

impl Config {
    /// Reads a config file.
    pub fn parse(source: &Source) -> Result<Self, FileError> {
        let mut sections = source.parse::<Option<BTreeMap<String, Value>>>()?.unwrap_or_default();
        let is_empty = |section: &Value| {
            section.is_null() || section.as_object().is_some_and(|keys| keys.is_empty())
        };
        sections.retain(|_, section| !is_empty(section));
        if sections.is_empty() {
            let cause = "the config is empty: leave out --config to use the defaults";
            return Err(FileError::new(&source.name, cause));
        }
        let own = sections.get(OWN_SECTION).map(spelling::read).transpose();
        let own = own
            .map_err(|cause| FileError::new(&source.name, format_args!("{OWN_SECTION}.{cause}")))?;
        Ok(Self { scheduling: own.unwrap_or_default(), file: source.name.clone(), sections })
    }

    /// A profile's section, in which the agent finds the keys of HAMi's device plugin.
    pub fn section(&self, profile: &Profile) -> Option<&Value> {
        self.sections.get(section_of(profile))
    }

    /// Looks for typos. HAMi's plugins read the same file, so a name that is like none of ours
    /// is no error.
    pub(crate) fn check<'a>(
        &self,
        profiles: impl Iterator<Item = &'a Profile> + Clone,
    ) -> Result<(), FileError> {
        let known = || profiles.clone().map(section_of).chain([OWN_SECTION]).chain(OTHER_SECTIONS);
        for (name, section) in &self.sections {
            if !known().any(|known| known == name) {
                let by_name =
                    || profiles.clone().find(|profile| profile.name == *name).map(section_of);
                if let Some(meant) = spelling::likely(name, known()).or_else(by_name) {
                    return Err(self
                        .error(format_args!("unknown section `{name}`: did you mean `{meant}`?")));
                }
                continue;
            }
            let readers: Vec<&Profile> =
                profiles.clone().filter(|own| section_of(own) == name).collect();
            let Some(first) = readers.first() else { continue };
            let own = readers.iter().flat_map(|own| {
                keys_of(own).into_iter().map(|(_, key)| key).chain(own.config.list.as_deref())
            });
            let keys: Vec<&str> =
                own.chain(USUAL_KEYS.map(|(_, key)| key)).chain(OTHER_KEYS).collect();
            let entries = self.entries(first)?.unwrap_or_default();
            for (place, entry) in entries.into_iter().chain([(name.clone(), section)]) {
                let written = entry.as_object().into_iter().flat_map(|entry| entry.keys());
                for key in written.filter(|key| !keys.contains(&key.as_str())) {
                    if let Some(meant) = spelling::likely(key, keys.iter().copied()) {
                        return Err(self.error(format_args!(
                            "{place}: unknown key `{key}`: did you mean `{meant}`?"
                        )));
                    }
                }
            }
        }
        if !self.sections.is_empty() && !known().any(|name| self.sections.contains_key(name)) {
            return Err(self.error(format_args!(
                "no section is `{OWN_SECTION}` or that of a profile: add --profile for a device of your own, and give a ConfigMap's value rather than the ConfigMap"
            )));
        }
        Ok(())
    }

    /// One entry for the profile, or one for each variant that is in force.
    pub(crate) fn changes<'a>(
        &'a self,
        profile: &'a Profile,
    ) -> Result<Vec<Changes<'a>>, FileError> {
        let (name, keys) = (section_of(profile), keys_of(profile));
        let settings = |place: &str, section: &'a Value| {
            // Of several keys for one path the first wins, so it is applied last.
            let found =
                keys.iter().rev().filter_map(|(path, key)| Some((*path, *key, section.get(key)?)));
            let filled = found.filter(|(.., value)| !value.is_null() && *value != "");
            filled
                .map(|(path, key, value)| (path, format!("{place}.{key}"), value))
                .collect::<Vec<_>>()
        };
        let shared =
            self.sections.get(name).map(|section| settings(name, section)).unwrap_or_default();
        let changes = |variant, entry, own: Vec<_>| Changes {
            entry,
            keys: keys.clone(),
            variant,
            file: &self.file,
            settings: [shared.clone(), own].concat(),
        };
        let variants = || profile.variants.iter().cloned().map(Value::Object);
        match self.entries(profile)? {
            None if profile.variants.is_empty() => Ok(vec![changes(None, None, Vec::new())]),
            None => {
                Ok(variants().map(|variant| changes(Some(variant), None, Vec::new())).collect())
            }
            Some(entries) => {
                let listed = |(place, entry): (String, &'a Value)| {
                    let own = settings(&place, entry);
                    let Some((.., word)) = own.iter().find(|(path, ..)| *path == "word") else {
                        let key = keys
                            .iter()
                            .find(|(path, _)| *path == "word")
                            .map_or("word", |own| own.1);
                        return Err(self.error(format_args!("{place}: add `{key}`")));
                    };
                    let known = variants().find(|variant| variant["word"] == **word);
                    Ok(changes(
                        Some(known.unwrap_or_else(|| json!({"word": word}))),
                        Some(place),
                        own,
                    ))
                };
                entries.into_iter().map(listed).collect()
            }
        }
    }

    /// The variants that the profile's section lists, each with its path. `None` if it has no list.
    fn entries(&self, profile: &Profile) -> Result<Option<Vec<(String, &Value)>>, FileError> {
        let name = section_of(profile);
        let Some(section) = self.sections.get(name) else { return Ok(None) };
        let is_family = !profile.variants.is_empty();
        let (place, list) = match (section, &profile.config.list) {
            (Value::Object(_), None) if !is_family => return Ok(None),
            (Value::Object(keys), Some(key)) => match keys.get(key) {
                None | Some(Value::Null) => return Ok(None),
                Some(list) => (format!("{name}.{key}"), list),
            },
            _ if is_family => (name.to_owned(), section),
            _ => {
                return Err(self.error(format_args!(
                    "{name}: must be a map of keys such as resourceCountName"
                )));
            }
        };
        let list =
            list.as_array().ok_or_else(|| self.error(format_args!("{place}: must be a list")))?;
        Ok(Some(
            list.iter().enumerate().map(|(at, entry)| (format!("{place}[{at}]"), entry)).collect(),
        ))
    }

    /// An error about the key that has this text as its value, if there is one.
    pub(crate) fn error_about_value(&self, text: &str, cause: &str) -> Option<FileError> {
        fn find(value: &Value, text: &str) -> Option<String> {
            match value {
                Value::Object(keys) => {
                    keys.iter().find_map(|(key, own)| Some(format!(".{key}{}", find(own, text)?)))
                }
                Value::Array(list) => (0..)
                    .zip(list)
                    .find_map(|(at, own)| Some(format!("[{at}]{}", find(own, text)?))),
                _ => (value == text).then(String::new),
            }
        }
        let mut sections = self.sections.iter();
        sections.find_map(|(name, own)| {
            Some(self.error(format_args!("{name}{}: {cause}", find(own, text)?)))
        })
    }

    /// An error in this file.
    pub fn error(&self, cause: impl std::fmt::Display) -> FileError {
        FileError::new(&self.file, cause)
    }
}

impl Changes<'_> {
    pub fn apply(&self, profile: &mut Value) {
        self.settings.iter().for_each(|(path, _, value)| document::set(profile, path, value));
    }

    /// Rewrites an error about a path in the profile as one about the config key that set it, or
    /// should have.
    pub fn as_config_error(&self, cause: &str) -> Option<FileError> {
        let rest = |path| cause.strip_prefix(path).filter(|rest| rest.starts_with([':', '.', '[']));
        let mut settings = self.settings.iter().rev();
        let wrong = settings.find_map(|(path, key, _)| Some(format!("{key}{}", rest(path)?)));
        let missing = || {
            let (_, key) = self.keys.iter().find(|(path, _)| rest(path).is_some())?;
            Some(format!("{}: add `{key}`", self.entry.as_ref()?))
        };
        wrong.or_else(missing).map(|cause| FileError::new(self.file, cause))
    }
}

fn section_of(profile: &Profile) -> &str {
    profile.config.section.as_ref().unwrap_or(&profile.name)
}

/// Each path in the profile with a key that sets it.
fn keys_of(profile: &Profile) -> Vec<(&str, &str)> {
    let own = profile.config.keys.iter();
    let own: Vec<_> =
        own.flat_map(|(path, keys)| keys.iter().map(move |key| (&**path, &**key))).collect();
    if own.is_empty() { USUAL_KEYS.to_vec() } else { own }
}
