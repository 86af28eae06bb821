//! What containers really use of their slices, as the agent writes it on its Lease.

use serde::{Deserialize, Serialize};
use stowage_core::Event;
use stowage_core::model::Name;
use stowage_core::usage::CardActivity;

/// The Lease's annotation. It is absent while no container has a limiter.
pub const KEY: &str = "stowage.dev/usage";

const VERSION: u32 = 1;
/// Keeps the text well within the 256 KiB that an object's annotations may have.
const MAX_ENTRIES: usize = 1000;

/// One container's use of one card. The container itself reports it, so show it and decide nothing
/// by it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Usage {
    /// The pod's uid.
    pub pod: String,
    /// The container's place in the pod, init containers first.
    pub container: usize,
    /// The card's id.
    pub card: String,
    /// The memory in use, in MiB.
    pub memory: u32,
    /// The percentage of the card's time in the last few seconds, if it was measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cores: Option<u32>,
}

#[derive(Deserialize, Serialize)]
struct Report<T> {
    version: u32,
    slices: T,
}

/// The annotation's value, if there is anything to say.
pub fn write(slices: &[Usage]) -> Option<String> {
    let slices = &slices[..slices.len().min(MAX_ENTRIES)];
    serde_json::to_string(&Report { version: VERSION, slices }).ok().filter(|_| !slices.is_empty())
}

/// The event for a node's report. One that is absent or cannot be read measures nothing.
pub fn event(node: Name, report: Option<&str>) -> Event {
    let slices = report.and_then(|text| parse(text).ok()).unwrap_or_default();
    let activity = |own: Usage| CardActivity {
        pod: own.pod.into(),
        card: own.card.into(),
        percent: own.cores,
    };
    Event::Activity(node, slices.into_iter().take(MAX_ENTRIES).map(activity).collect())
}

/// Reads the annotation's value.
pub fn parse(text: &str) -> Result<Vec<Usage>, String> {
    match serde_json::from_str(text).map_err(|cause| format!("{KEY} cannot be read: {cause}"))? {
        Report { version: VERSION, slices } => Ok(slices),
        Report { version, .. } => {
            Err(format!("{KEY} has version {version}, which needs a newer scheduler"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written_as_ever() {
        let text = r#"{"version":1,"slices":[{"pod":"u","container":2,"card":"GPU-0","memory":518,"cores":30}]}"#;
        let (pod, card) = ("u".into(), "GPU-0".into());
        let slices = vec![Usage { pod, container: 2, card, memory: 518, cores: Some(30) }];
        assert_eq!(write(&slices).as_deref(), Some(text));
        assert_eq!(parse(text), Ok(slices));
        assert_eq!(write(&[]), None);
        assert!(parse(r#"{"version":2,"slices":[]}"#).unwrap_err().contains("newer scheduler"));
    }
}
