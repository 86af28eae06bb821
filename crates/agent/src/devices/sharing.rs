//! How finely cards are shared, and which are left alone. The keys are those of HAMi's plugin.

use serde::Deserialize;
use serde_json::{Map, Value};
use stowage_api::Profile;
use stowage_api::config::Config;
use stowage_api::file::{FileError, Source};
use stowage_api::objects::Unreadable;

use super::card::{Card, DetectedCard};

const MAX_SPLIT_COUNT: u32 = 1000;
const MAX_SCALING: f64 = 100.0;
const SHARED_MODE: &str = "hami-core";
/// What a config's section may set.
const SECTION_KEYS: [&str; 4] =
    ["devicesplitcount", "devicememoryscaling", "devicecorescaling", "preconfigureddevicememory"];
/// Keys of a node's entry that set nothing here.
const IGNORED_KEYS: [&str; 5] = [
    "name",
    "enablegetpreferredallocation",
    "enablenumatopology",
    "libcudaloglevel",
    "migstrategy",
];

/// The settings that one source makes. As in HAMi, zero sets nothing.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Overrides {
    /// How many containers may share a card.
    #[serde(rename = "devicesplitcount")]
    pub split_count: Option<u32>,
    /// The multiple of a card's memory that is offered.
    #[serde(rename = "devicememoryscaling")]
    pub memory_scaling: Option<f64>,
    /// The multiple of its cores.
    #[serde(rename = "devicecorescaling")]
    pub core_scaling: Option<f64>,
    /// The MiB of a card that reports none.
    #[serde(rename = "preconfigureddevicememory")]
    pub assumed_memory: Option<u32>,
    /// The cards that are not offered.
    #[serde(rename = "filterdevices")]
    pub excluded: Option<Excluded>,
    /// Only sharing is served.
    #[serde(rename = "operatingmode")]
    pub mode: Option<String>,
}

/// Cards by id or by index.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Excluded {
    uuid: Vec<String>,
    index: Vec<u32>,
}

impl Overrides {
    /// What the config's section for a profile says.
    pub fn of_config(config: &Config, profile: &Profile) -> Result<Self, FileError> {
        let Some(Value::Object(mut section)) = config.section(profile).map(normalise_keys) else {
            return Ok(Self::default());
        };
        section.retain(|key, _| SECTION_KEYS.contains(&key.as_str()));
        Self::read(section).map_err(|cause| config.error(format_args!("{}: {cause}", profile.name)))
    }

    /// What a file of `nodeconfig` entries says of one node. Other nodes' entries are not checked.
    pub fn of_node(source: &Source, node: &str) -> Result<Self, FileError> {
        let error = |cause: String| FileError::new(&source.name, cause);
        let file = normalise_keys(&source.parse()?);
        let entries = file["nodeconfig"].as_array();
        let entries = entries.ok_or_else(|| error("it needs a list called nodeconfig".into()))?;
        let is_own = |entry: &&Map<_, _>| {
            let name = entry.get("name").and_then(Value::as_str);
            name.is_some_and(|name| name.trim().eq_ignore_ascii_case(node))
        };
        match entries.iter().filter_map(Value::as_object).filter(is_own).collect::<Vec<_>>()[..] {
            [] => Ok(Self::default()),
            [entry] => {
                let mut entry = entry.clone();
                entry.retain(|key, _| !IGNORED_KEYS.contains(&key.as_str()));
                Self::read(entry).map_err(|cause| error(format!("{node}: {cause}")))
            }
            _ => Err(error(format!("{node} has more than one entry"))),
        }
    }

    fn read(keys: Map<String, Value>) -> Result<Self, String> {
        let own: Self = Unreadable::deserialize(Value::Object(keys)).map_err(|error| error.0)?;
        own.check().map(|()| own)
    }

    /// Whether the values make sense.
    pub fn check(&self) -> Result<(), String> {
        if let Some(count) = self.split_count.filter(|count| *count > MAX_SPLIT_COUNT) {
            return Err(format!("the split count is {count}, and the limit is {MAX_SPLIT_COUNT}"));
        }
        let mut scalings = [self.memory_scaling, self.core_scaling].into_iter().flatten();
        if let Some(factor) = scalings.find(|factor| !(0.0..=MAX_SCALING).contains(factor)) {
            return Err(format!("the scaling {factor} is not from 0 to {MAX_SCALING}"));
        }
        match self.mode.as_deref() {
            None | Some("" | SHARED_MODE) => Ok(()),
            Some(mode) => Err(format!("the mode {mode:?} needs HAMi's device plugin")),
        }
    }
}

/// Puts keys in lower case and drops nulls, as HAMi's Go decoder ignores both differences.
fn normalise_keys(value: &Value) -> Value {
    match value {
        Value::Object(keys) => {
            let present = keys.iter().filter(|(_, value)| !value.is_null());
            present.map(|(key, value)| (key.to_ascii_lowercase(), normalise_keys(value))).collect()
        }
        Value::Array(items) => items.iter().map(normalise_keys).collect(),
        other => other.clone(),
    }
}

/// How one kind of card is shared on this node.
#[derive(Clone, Debug, PartialEq)]
pub struct Sharing {
    split_count: u32,
    memory_scaling: f64,
    core_scaling: f64,
    assumed_memory: u32,
    excluded: Excluded,
}

impl Sharing {
    /// A later source overrides an earlier one.
    pub fn of<const N: usize>(sources: [&Overrides; N]) -> Self {
        fn last<T: Default + PartialEq>(values: impl Iterator<Item = Option<T>>) -> Option<T> {
            values.flatten().filter(|value| *value != T::default()).last()
        }
        let each = || sources.iter();
        Self {
            split_count: last(each().map(|own| own.split_count)).unwrap_or(10),
            memory_scaling: last(each().map(|own| own.memory_scaling)).unwrap_or(1.0),
            core_scaling: last(each().map(|own| own.core_scaling)).unwrap_or(1.0),
            assumed_memory: last(each().map(|own| own.assumed_memory)).unwrap_or(0),
            excluded: last(each().map(|own| own.excluded.clone())).unwrap_or_default(),
        }
    }

    pub(super) fn offer(&self, profile: &Profile, detected: &DetectedCard) -> Option<Card> {
        let Excluded { uuid, index } = &self.excluded;
        let is_named = uuid.iter().any(|id| id.trim().eq_ignore_ascii_case(&detected.id));
        let sizes = [detected.memory, self.assumed_memory, detected.host_memory];
        let memory = sizes.into_iter().find(|mib| *mib > 0).unwrap_or(0);
        (!is_named && !index.contains(&detected.index)).then(|| Card {
            detected: detected.clone(),
            slots: self.split_count,
            memory: scale(memory, self.memory_scaling),
            cores: scale(profile.units.whole_cores, self.core_scaling),
        })
    }
}

/// Rounds down, but not on account of binary fractions: 100 times 1.15 is 115.
fn scale(amount: u32, factor: f64) -> u32 {
    let scaled = u64::from(amount) * (factor * 1e6).round() as u64 / 1_000_000;
    scaled.min(i32::MAX as u64) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(text: &str) -> Source {
        Source { name: "f".into(), text: text.into() }
    }

    fn nvidia() -> Profile {
        let profiles = stowage_api::profile::load(&[], &Config::default()).unwrap();
        profiles.into_iter().find(|profile| profile.name == "nvidia").unwrap()
    }

    #[test]
    fn a_nodes_entry_outranks_the_flags_and_they_the_config() {
        let config = "nvidia: {deviceSplitCount: 4, deviceMemoryScaling: 2, deviceCoreScaling: 3}";
        let config = Config::parse(&source(config)).unwrap();
        let config = Overrides::of_config(&config, &nvidia()).unwrap();
        let flags =
            Overrides { split_count: Some(5), core_scaling: Some(1.15), ..Overrides::default() };
        let file = r#"{"nodeconfig": [
            {"name": "other", "operatingmode": "mig"},
            {"name": "n1", "operatingmode": "hami-core", "deviceSplitCount": 6, "migstrategy": "none",
             "devicememoryscaling": 0, "filterdevices": {"uuid": ["gpu-B"], "index": [2]}}]}"#;
        let sharing =
            Sharing::of([&config, &flags, &Overrides::of_node(&source(file), "n1").unwrap()]);
        let offer = |id: &str, index| {
            let detected =
                DetectedCard { id: id.into(), index, memory: 1000, ..DetectedCard::default() };
            sharing.offer(&nvidia(), &detected).map(|card| (card.slots, card.memory, card.cores))
        };
        assert_eq!(offer("GPU-a", 0), Some((6, 2000, 115)));
        assert_eq!((offer("GPU-b", 1), offer("GPU-c", 2)), (None, None));
    }

    #[test]
    fn a_wrong_entry_is_refused_with_its_cause() {
        for (text, cause) in [
            ("nodes: []", "needs a list called nodeconfig"),
            ("nodeconfig: [{name: n1}, {name: N1}]", "more than one entry"),
            ("nodeconfig: [{name: n1, splitcount: 2}]", "unknown field `splitcount`"),
            ("nodeconfig: [{name: n1, devicesplitcount: -1}]", "devicesplitcount: invalid value"),
            ("nodeconfig: [{name: n1, devicesplitcount: 1001}]", "the limit is 1000"),
            ("nodeconfig: [{name: n1, devicememoryscaling: -1}]", "not from 0 to 100"),
            ("nodeconfig: [{name: n1, operatingmode: mig}]", "needs HAMi's device plugin"),
        ] {
            let error = Overrides::of_node(&source(text), "n1").unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
