//! The inventory file: cards that an operator or a vendor's script lists.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use stowage_api::file::{FileError, Source};
use stowage_api::objects::{Text, TextMap};
use stowage_api::profile::ListFormat;
use stowage_api::protocol::register;
use stowage_api::quantity::Quantity;
use stowage_api::{Profile, Translator};
use stowage_core::device::KindId;
use tokio::sync::watch;
use tracing::{info, warn};

use super::card::DetectedCard;

const VERSION: u32 = 1;
const POLL_EVERY: Duration = Duration::from_secs(1);

/// The cards of each kind that the file names.
pub(super) type ListedCards = BTreeMap<KindId, Vec<DetectedCard>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Inventory {
    version: u32,
    /// By the name of the profile.
    devices: BTreeMap<String, Vec<Entry>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Entry {
    id: Text,
    index: Option<u32>,
    model: Text,
    memory: Text,
    numa: Option<i32>,
    fault: Text,
    details: TextMap,
    links: BTreeMap<Text, u32>,
}

impl Inventory {
    /// Reads the file now, and again whenever it changes. A later bad version is passed over.
    pub fn start_polling(
        path: Option<PathBuf>,
        translator: Arc<Translator>,
    ) -> Result<watch::Receiver<ListedCards>, FileError> {
        let Some(path) = path else { return Ok(watch::channel(ListedCards::new()).1) };
        let source = Source::settings(&path)?;
        let (listing, receiver) = watch::channel(Self::read(&source, translator.profiles())?);
        let mut seen = Ok(source.text);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(POLL_EVERY).await;
                let source = Source::settings(&path);
                if source.as_ref().map(|source| &source.text) == seen.as_ref() {
                    continue;
                }
                seen = source.clone().map(|source| source.text);
                match source.and_then(|source| Self::read(&source, translator.profiles())) {
                    Ok(fresh) => {
                        info!("{} has changed", path.display());
                        listing.send_replace(fresh);
                    }
                    Err(error) => warn!("keeping the last good inventory: {error}"),
                }
            }
        });
        Ok(receiver)
    }

    fn read(source: &Source, profiles: &[Profile]) -> Result<ListedCards, FileError> {
        let Self { version, devices } = source.parse()?;
        if version != VERSION {
            let cause = format!("version: this agent reads {VERSION}, not {version}");
            return Err(FileError::new(&source.name, cause));
        }
        let kind = |(name, entries): (String, Vec<Entry>)| {
            cards(&name, entries, profiles)
                .map_err(|cause| FileError::new(&source.name, format!("devices.{name}: {cause}")))
        };
        devices.into_iter().map(kind).collect()
    }
}

fn cards(
    name: &str,
    entries: Vec<Entry>,
    profiles: &[Profile],
) -> Result<(KindId, Vec<DetectedCard>), String> {
    let kind = profiles.iter().position(|profile| profile.name == name);
    let kind = kind.ok_or("no profile has this name: see `stowage profile list`")?;
    let profile = &profiles[kind];
    if profile.agent.is_none() {
        return Err("the profile needs an `agent` section, to say what a container gets".into());
    }
    if profile.inventory.annotation.is_none() || profile.inventory.format != ListFormat::Register {
        return Err("the profile needs an `inventory.annotation` in the `register` format".into());
    }
    let cards = (0..).zip(entries).map(|(position, entry)| entry.into_card(position, profile));
    let cards: Vec<DetectedCard> = cards.collect::<Result<_, _>>()?;
    register::check_ids(&cards.iter().map(|card| &*card.id).collect::<Vec<_>>())?;
    for (position, card) in cards.iter().enumerate() {
        if cards[..position].iter().any(|earlier| earlier.index == card.index) {
            return Err(format!("two cards have the index {}", card.index));
        }
        if let Some(id) = card.links.keys().find(|id| cards.iter().all(|card| card.id != **id)) {
            return Err(format!("{} has a link to {id}, which is not listed", card.id));
        }
    }
    Ok((KindId(kind), cards))
}

impl Entry {
    fn into_card(self, position: u32, profile: &Profile) -> Result<DetectedCard, String> {
        let Self { id, index, model, memory, numa, fault, details, links } = self;
        let memory = mebibytes(&memory).ok_or_else(|| {
            format!("{id}: the memory {:?} is neither MiB nor a size such as 24Gi", &*memory)
        })?;
        if memory == 0 && profile.resources.memory.is_some() {
            return Err(format!("{id}: give its memory"));
        }
        Ok(DetectedCard {
            id: id.trim().to_owned(),
            index: index.unwrap_or(position),
            model: if model.is_empty() { profile.word.clone() } else { model.to_string() },
            memory,
            numa: numa.and_then(|numa| numa.try_into().ok()),
            fault: (!fault.is_empty()).then(|| fault.to_string()),
            details: details.iter().map(|(key, it)| (key.to_string(), it.to_string())).collect(),
            links: links.into_iter().map(|(id, score)| (id.to_string(), score)).collect(),
            ..DetectedCard::default()
        })
    }
}

fn mebibytes(text: &str) -> Option<u32> {
    if text.is_empty() {
        return Some(0);
    }
    let size = Quantity::parse(text).ok()?;
    let mebibytes = if size.has_unit { size.units() >> 20 } else { size.millis / 1000 };
    i32::try_from(mebibytes).ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use stowage_api::config::Config;

    use super::*;

    fn read(bytes: &[u8]) -> Result<Vec<DetectedCard>, String> {
        let profiles = stowage_api::profile::load(&[], &Config::default()).unwrap();
        let source = Source::read("f".into(), bytes, 1 << 20).unwrap();
        let listing = Inventory::read(&source, &profiles).map_err(|error| error.to_string())?;
        Ok(listing.into_values().flatten().collect())
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = "version: 1\ndevices:\n  nvidia:\n    - {id: 7, memory: 24576, numa: 1}\n";
        let cards = read(clean.as_bytes()).unwrap();
        let DetectedCard { id, model, memory, numa, .. } = &cards[0];
        assert_eq!((&**id, &**model, *memory, *numa), ("7", "NVIDIA", 24576, Some(1)));
        for text in [
            format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            clean.replace("24576", "24Gi"),
            r#"{"version": 1, "devices": {"nvidia": [{"id": "7", "memory": "24576", "numa": 1}]}}"#
                .to_owned(),
        ] {
            assert_eq!(read(text.as_bytes()).unwrap(), cards, "{text}");
        }
    }

    #[test]
    fn a_wrong_file_is_refused_with_its_cause() {
        for (devices, cause) in [
            ("nvidai: []", "no profile has this name"),
            ("hygon: []", "needs an `agent` section"),
            ("nvidia: [{id: a}]", "give its memory"),
            ("nvidia: [{id: a, memory: lots}]", "neither MiB nor a size"),
            ("nvidia: [{id: a, memory: 25769803776}]", "neither MiB nor a size"),
            ("nvidia: [{memory: 1}]", "is empty"),
            ("nvidia: [{id: a, memory: 1}, {id: a, memory: 1}]", "twice"),
            ("nvidia: [{id: a, memory: 1}, {id: b, index: 0, memory: 1}]", "the index 0"),
            ("nvidia: [{id: a, memory: 1, links: {b: 10}}]", "not listed"),
            ("nvidia: [{id: a, mem: 1}]", "unknown field `mem`"),
        ] {
            let error = read(format!("version: 1\ndevices: {{{devices}}}").as_bytes()).unwrap_err();
            assert!(error.contains(cause), "{devices}: {error}");
        }
        assert!(read(b"version: 2\ndevices: {}").unwrap_err().contains("reads 1, not 2"));
        assert!(read(b"").is_err());
    }
}
