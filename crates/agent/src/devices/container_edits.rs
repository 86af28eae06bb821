//! The variables, devices and mounts that a container gets for its cards, as its profile says.

use std::collections::BTreeMap;
use std::path::Path;

use stowage_api::profile::{Agent, Piece, SliceFact, Template};
use stowage_core::device::Slice;

use super::card::Card;

const POSITION: &str = "{position}";

/// One container's part of one card.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct CardShare {
    pub card: Card,
    pub slice: Slice,
}

/// What the runtime adds to a container.
#[derive(Debug, Default, PartialEq)]
pub(super) struct ContainerEdits {
    pub env: BTreeMap<String, String>,
    pub devices: Vec<DeviceNode>,
    pub mounts: Vec<Mount>,
    /// A runtime without CDI ignores these. One with it lets their variables override `env`.
    pub cdi_devices: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub(super) struct DeviceNode {
    pub host_path: String,
    pub container_path: String,
}

#[derive(Debug, PartialEq)]
pub(super) struct Mount {
    pub host_path: String,
    pub container_path: String,
    pub writable: bool,
}

impl Mount {
    pub fn read_only(host_path: &Path, container_path: &str) -> Self {
        let (host_path, container_path) = (host_path.display().to_string(), container_path.into());
        Self { host_path, container_path, writable: false }
    }

    pub fn writable(host_path: &Path, container_path: &str) -> Self {
        Self { writable: true, ..Self::read_only(host_path, container_path) }
    }
}

impl ContainerEdits {
    /// Fails if a card lacks a detail that the profile names.
    pub fn new(profile: &Agent, shares: &[CardShare]) -> Result<Self, String> {
        let mut edits = Self::default();
        for (position, share) in shares.iter().enumerate() {
            let fill_in = |template| share.fill_in(template, position);
            for (name, template) in &profile.env {
                let is_constant = template.0.iter().all(|piece| matches!(piece, Piece::Text(_)));
                let name = name.replace(POSITION, &position.to_string());
                let value = match edits.env.get(&name).filter(|_| !is_constant) {
                    Some(earlier) => format!("{earlier},{}", fill_in(template)?),
                    None => fill_in(template)?,
                };
                edits.env.insert(name, value);
            }
            for device in &profile.devices {
                let path = fill_in(device)?;
                push_once(
                    &mut edits.devices,
                    DeviceNode { host_path: path.clone(), container_path: path },
                );
            }
            for mount in &profile.mounts {
                let mount = Mount {
                    host_path: fill_in(&mount.host_path)?,
                    container_path: fill_in(
                        mount.container_path.as_ref().unwrap_or(&mount.host_path),
                    )?,
                    writable: mount.writable,
                };
                push_once(&mut edits.mounts, mount);
            }
        }
        Ok(edits)
    }

    /// In a user namespace every mount needs an id mapping, which the kernel refuses for /dev.
    pub fn adapt_to_user_namespace(&mut self) {
        self.mounts.retain(|mount| mount.host_path != "/dev/null");
    }
}

fn push_once<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

impl CardShare {
    /// Whether the container has all of an NVIDIA card, and not only all that is offered of it.
    pub fn is_whole(&self) -> bool {
        let Card { memory, detected, .. } = &self.card;
        self.slice.memory >= *memory.max(&detected.memory).max(&detected.host_memory)
            && self.slice.cores >= 100
    }

    fn fill_in(&self, template: &Template<SliceFact>, position: usize) -> Result<String, String> {
        let card = &self.card.detected;
        let piece = |piece: &Piece<SliceFact>| match piece {
            Piece::Text(text) => Ok(text.clone()),
            Piece::Detail(name) => card.details.get(name).cloned().ok_or_else(|| {
                format!("the profile needs the detail {name}, which card {} lacks", card.id)
            }),
            Piece::Fact(SliceFact::Id) => Ok(card.id.clone()),
            Piece::Fact(SliceFact::Index) => Ok(card.index.to_string()),
            Piece::Fact(SliceFact::Position) => Ok(position.to_string()),
            Piece::Fact(SliceFact::Memory) => Ok(self.slice.memory.to_string()),
            Piece::Fact(SliceFact::Cores) => Ok(self.slice.cores.to_string()),
        };
        template.0.iter().map(piece).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::card::DetectedCard;
    use super::*;

    fn share(index: u32) -> CardShare {
        let details = [("minor".to_owned(), (index + 10).to_string())].into();
        let detected =
            DetectedCard { id: format!("X-{index}"), index, details, ..DetectedCard::default() };
        let slice = Slice { memory: 500, cores: 30, ..Slice::default() };
        CardShare { card: Card { detected, ..Card::default() }, slice }
    }

    #[test]
    fn entries_are_filled_in_for_each_card_and_never_repeated() {
        let profile = serde_json::from_value(json!({
            "env": {"IDS": "{id}", "MIB": "{memory}", "CORES_{position}": "{cores}%", "ON": "1"},
            "devices": ["/dev/x{detail.minor}", "/dev/xctl"],
            "mounts": [{"hostPath": "/opt/x"}],
        }));
        let edits = ContainerEdits::new(&profile.unwrap(), &[share(3), share(1)]).unwrap();
        let env = json!({"IDS": "X-3,X-1", "MIB": "500,500", "CORES_0": "30%", "CORES_1": "30%", "ON": "1"});
        assert_eq!(json!(edits.env), env);
        let devices: Vec<_> = edits.devices.iter().map(|node| &node.host_path).collect();
        assert_eq!(devices, ["/dev/x13", "/dev/xctl", "/dev/x11"]);
        assert_eq!(edits.mounts, [Mount::read_only(Path::new("/opt/x"), "/opt/x")]);
    }

    #[test]
    fn a_card_is_not_whole_if_less_than_its_memory_is_offered() {
        let is_whole = |memory, host_memory| {
            let detected = DetectedCard { memory, host_memory, ..DetectedCard::default() };
            let card = Card { detected, memory: 500, ..Card::default() };
            CardShare { card, slice: Slice { cores: 100, ..share(0).slice } }.is_whole()
        };
        assert_eq!([is_whole(500, 0), is_whole(600, 0), is_whole(0, 600)], [true, false, false]);
    }

    #[test]
    fn a_pod_with_a_user_namespace_gets_nothing_mounted_from_dev() {
        let profiles = stowage_api::profile::load(&[], &Default::default()).unwrap();
        let nvidia =
            profiles.into_iter().find_map(|own| own.agent.filter(|agent| agent.nvml)).unwrap();
        let mut edits = ContainerEdits::new(&nvidia, &[share(0)]).unwrap();
        let from_dev = |edits: &ContainerEdits| {
            edits.mounts.iter().filter(|own| own.host_path.starts_with("/dev/")).count()
        };
        assert_eq!(from_dev(&edits), 1);
        edits.adapt_to_user_namespace();
        assert_eq!((from_dev(&edits), &*edits.env["NVIDIA_VISIBLE_DEVICES"]), (0, "X-0"));
    }

    #[test]
    fn a_missing_detail_is_an_error_and_not_a_shorter_path() {
        let profile = serde_json::from_value(json!({"devices": ["/dev/x/{detail.bus}"]})).unwrap();
        assert!(ContainerEdits::new(&profile, &[share(0)]).unwrap_err().contains("detail bus"));
    }
}
