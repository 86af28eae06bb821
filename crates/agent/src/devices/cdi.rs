//! Our CDI spec, by which the runtime gives a container its NVIDIA cards with no runtime class.
//!
//! Only NVIDIA's toolkit knows which libraries and hooks the driver needs, so they are taken from a
//! spec that it has written. The GPU Operator's has a single device, which stands for all cards.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use serde_json::{Value, json};
use stowage_api::file::Source;
use stowage_core::device::KindId;
use tokio::sync::watch;
use tracing::{info, warn};

use super::OfferedCards;
use super::card::Card;
use super::device_nodes::CONTROL_NODES;

const KIND: &str = "stowage.dev/gpu";
/// The toolkit's kinds, best first.
const SOURCE_KINDS: [&str; 2] = ["nvidia.com/gpu", "management.nvidia.com/gpu"];
/// Where runtimes look for specs. One in the first outranks one in the second.
const FOLDERS: [&str; 2] = ["run/cdi", "etc/cdi"];
const FILE: &str = "stowage.dev-gpu.json";
/// Has NVIDIA's runtime, should the container run in it, leave alone what CDI has set up.
const NO_RUNTIME: &str = "NVIDIA_VISIBLE_DEVICES=void";
/// A reboot empties the folder, and the kubelet restarts containers without asking us again.
const CHECK_EVERY: Duration = Duration::from_secs(2);

/// A card's id and its device node.
type CardNode = (String, Option<String>);

pub(super) struct CdiSpec {
    folders: [PathBuf; 2],
    written: Mutex<Written>,
}

#[derive(Default)]
struct Written {
    sources: Vec<(PathBuf, SystemTime)>,
    cards: Vec<CardNode>,
    /// The ids of the cards that the file has.
    listed: Vec<String>,
    has_failed: bool,
}

impl CdiSpec {
    pub fn new(sysroot: &Path) -> Self {
        Self { folders: FOLDERS.map(|folder| sysroot.join(folder)), written: Mutex::default() }
    }

    pub async fn maintain(self: Arc<Self>, kind: KindId, offered: watch::Receiver<OfferedCards>) {
        loop {
            if let Some(cards) = offered.borrow().get(&kind) {
                self.refresh(cards);
            }
            tokio::time::sleep(CHECK_EVERY).await;
        }
    }

    /// The CDI names of the `wanted` ones among the node's `cards`; none unless the spec has them all.
    pub fn names<'a>(
        &self,
        cards: &[Card],
        wanted: impl Iterator<Item = &'a String>,
    ) -> Vec<String> {
        let listed = self.refresh(cards);
        let names = wanted.map(|id| listed.contains(id).then(|| format!("{KIND}={id}")));
        names.collect::<Option<_>>().unwrap_or_default()
    }

    /// Writes the file if anything has changed, and returns the ids of its cards.
    fn refresh(&self, cards: &[Card]) -> Vec<String> {
        let cards =
            cards.iter().map(|card| (card.detected.id.clone(), card.detected.nvidia_node()));
        let (cards, sources) = (cards.collect::<Vec<_>>(), self.sources());
        let file = self.folders[0].join(FILE);
        let mut written = self.written.lock().unwrap_or_else(PoisonError::into_inner);
        let is_lost = !written.listed.is_empty() && !file.exists();
        if is_lost || written.has_failed || written.sources != sources || written.cards != cards {
            let listed = write(&file, &sources, &cards);
            if let (Err(error), false) = (&listed, written.has_failed) {
                warn!("cannot write {}, so pods need NVIDIA's runtime: {error}", file.display());
            }
            let has_failed = listed.is_err();
            *written = Written { sources, cards, listed: listed.unwrap_or_default(), has_failed };
        }
        written.listed.clone()
    }

    fn sources(&self) -> Vec<(PathBuf, SystemTime)> {
        let stamp = |file: fs::DirEntry| {
            let path = file.path();
            let is_spec = path.extension().is_some_and(|it| it == "json" || it == "yaml");
            let modified = file.metadata().and_then(|own| own.modified()).ok()?;
            (is_spec && file.file_name() != FILE).then_some((path, modified))
        };
        let files = self.folders.iter().flat_map(fs::read_dir).flatten().flatten();
        files.filter_map(stamp).collect()
    }
}

/// Returns the ids of the cards that the file then has.
fn write(
    file: &Path,
    sources: &[(PathBuf, SystemTime)],
    cards: &[CardNode],
) -> io::Result<Vec<String>> {
    let read = |(path, _): &(PathBuf, _)| Source::settings(path).ok()?.parse::<Value>().ok();
    let specs: Vec<Value> = sources.iter().filter_map(read).collect();
    let of_kind = |kind: &'static &str| specs.iter().filter(move |spec| spec["kind"] == *kind);
    let Some((spec, listed)) =
        SOURCE_KINDS.iter().flat_map(of_kind).find_map(|it| derive(it, cards))
    else {
        // One that stayed would name the libraries of a driver that is gone.
        let _ = fs::remove_file(file);
        return Ok(Vec::new());
    };
    file.parent().map_or(Ok(()), fs::create_dir_all)?;
    crate::files::replace(file, spec.to_string().as_bytes())?;
    info!("wrote {}, with {} cards", file.display(), listed.len());
    Ok(listed)
}

/// Our spec and the ids of its cards. `None` if `source` has none of the cards.
fn derive(source: &Value, cards: &[CardNode]) -> Option<(Value, Vec<String>)> {
    let edits_of = |name: &str| {
        let device = source["devices"].as_array()?.iter().find(|device| device["name"] == name)?;
        Some(&device["containerEdits"])
    };
    let part_of_all = |own: &str| {
        let nodes = edits_of("all")?["deviceNodes"].as_array()?;
        let named = |path: &str| nodes.iter().find(|node| node["path"] == path);
        let nodes = std::iter::once(named(own)?).chain(CONTROL_NODES.into_iter().filter_map(named));
        Some(json!({"deviceNodes": nodes.collect::<Vec<_>>()}))
    };
    let device = |(id, node): &CardNode| {
        let edits = edits_of(id).cloned().or_else(|| part_of_all(node.as_ref()?))?;
        Some((json!({"name": id, "containerEdits": edits}), id.clone()))
    };
    let (devices, listed): (Vec<_>, Vec<_>) = cards.iter().filter_map(device).unzip();
    let mut common = source["containerEdits"].as_object().cloned().unwrap_or_default();
    let env = common.entry("env").or_insert(json!([])).as_array_mut()?;
    env.retain(|variable| variable != NO_RUNTIME);
    env.push(NO_RUNTIME.into());
    let spec = json!({
        "cdiVersion": source["cdiVersion"],
        "kind": KIND,
        "devices": devices,
        "containerEdits": common,
    });
    (!listed.is_empty()).then_some((spec, listed))
}

#[cfg(test)]
mod tests {
    use super::super::card::DetectedCard;
    use super::*;

    const OF_THE_OPERATOR: &str = "
cdiVersion: 0.5.0
kind: management.nvidia.com/gpu
devices:
- name: all
  containerEdits:
    deviceNodes: [{path: /dev/nvidia0}, {path: /dev/nvidia1}, {path: /dev/nvidiactl}, {path: /dev/nvidia-caps/nvidia-cap1}]
containerEdits:
  mounts: [{hostPath: /run/nvidia/driver/libcuda.so.1, containerPath: /libcuda.so.1}]
";
    const OF_THE_TOOLKIT: &str = r#"{"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices":
        [{"name": "GPU-a", "containerEdits": {"deviceNodes": [{"path": "/dev/dri/card1"}]}}]}"#;

    #[test]
    fn the_spec_follows_the_toolkit_s_and_gives_each_card_only_its_own_nodes() {
        let host = tempfile::tempdir().unwrap();
        let (cdi, folder) = (CdiSpec::new(host.path()), host.path().join("run/cdi"));
        let cards = [("GPU-a", 1), ("GPU-b", 7)].map(|(id, minor)| Card {
            detected: DetectedCard { id: id.into(), minor: Some(minor), ..DetectedCard::default() },
            ..Card::default()
        });
        let names = |count| cdi.names(&cards, cards[..count].iter().map(|card| &card.detected.id));
        let spec =
            || serde_json::from_slice::<Value>(&fs::read(folder.join(FILE)).unwrap()).unwrap();
        let nodes = || spec()["devices"][0]["containerEdits"]["deviceNodes"].take();
        assert_eq!(names(1), [""; 0]);

        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("broken.yaml"), "{").unwrap();
        fs::write(folder.join("operator.yaml"), OF_THE_OPERATOR).unwrap();
        assert_eq!((names(1), names(2)), (vec!["stowage.dev/gpu=GPU-a".to_owned()], vec![]));
        assert_eq!(nodes(), json!([{"path": "/dev/nvidia1"}, {"path": "/dev/nvidiactl"}]));
        assert_eq!(spec()["containerEdits"]["mounts"][0]["containerPath"], "/libcuda.so.1");
        assert_eq!(spec()["containerEdits"]["env"], json!([NO_RUNTIME]));

        fs::write(folder.join("nvidia.json"), OF_THE_TOOLKIT).unwrap();
        fs::remove_file(folder.join(FILE)).unwrap();
        assert_eq!((names(1).len(), nodes()), (1, json!([{"path": "/dev/dri/card1"}])));

        for source in ["operator.yaml", "nvidia.json"] {
            fs::remove_file(folder.join(source)).unwrap();
        }
        assert!(names(1).is_empty() && !folder.join(FILE).exists());
    }
}
