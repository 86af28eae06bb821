//! Follows one kind of object for ever: a consistent list, then a watch from where it ended.

use std::time::Duration;

use http::{Method, StatusCode};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use stowage_api::objects::{Object, ObjectKind};
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::Input;
use super::requests::collection;
use super::wire::{self, Api, Fault, Status};
use crate::protocol::{Change, Version};

/// How often a CRD that is not installed is looked for.
const CRD_POLL: Duration = Duration::from_secs(3);
/// The server sends a bookmark every minute, so a longer silence is a dead connection.
const LONGEST_SILENCE: Duration = Duration::from_secs(75);
const RESPONSE_DEADLINE: Duration = Duration::from_secs(30);
const WATCH_SECONDS: u32 = 600;
const SHORTEST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

pub(super) struct Follower {
    api: Api,
    kind: ObjectKind,
    inputs: Sender<Input>,
    /// Where a watch would go on from. `None` when only a list will do.
    position: Option<Version>,
    /// The driver has been told that the kind's CRD is not installed.
    absent: bool,
}

impl Follower {
    pub fn new(api: Api, kind: ObjectKind, inputs: Sender<Input>) -> Self {
        Self { api, kind, inputs, position: None, absent: false }
    }

    pub async fn run(mut self) {
        let (api_version, _, resource) = self.kind.names();
        let mut backoff = SHORTEST_BACKOFF;
        loop {
            let started = Instant::now();
            match self.follow().await {
                Ok(()) => {}
                Err(fault) if fault.is(StatusCode::NOT_FOUND) && self.kind.is_optional() => {
                    self.position = None;
                    if !std::mem::replace(&mut self.absent, true) {
                        self.send(Change::ListBegins).await;
                        self.send(Change::ListEnds(Version::default())).await;
                    }
                    sleep(CRD_POLL).await;
                }
                // The server has forgotten our version, or (504) has not reached it.
                Err(fault)
                    if fault.is(StatusCode::GONE) || fault.is(StatusCode::GATEWAY_TIMEOUT) =>
                {
                    info!(api_version, "listing {resource} afresh: {fault}");
                    self.position = None;
                }
                Err(fault) => warn!(api_version, "cannot follow {resource}: {fault}"),
            }
            let has_lasted = started.elapsed() > LONGEST_BACKOFF;
            backoff = if has_lasted { SHORTEST_BACKOFF } else { LONGEST_BACKOFF.min(2 * backoff) };
            sleep(backoff).await;
        }
    }

    async fn follow(&mut self) -> Result<(), Fault> {
        let Version(from) = match self.position {
            Some(position) => position,
            None => self.list().await?,
        };
        let url = format!(
            "{}?watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}\
             &resourceVersion={from}",
            collection(self.kind, ""),
        );
        let response = timeout(RESPONSE_DEADLINE, self.api.open(Method::GET, &url, None)).await;
        let mut body = response.map_err(Fault::local)??.into_body();

        let mut line = Vec::new();
        while let Ok(Some(frame)) = timeout(LONGEST_SILENCE, body.frame()).await {
            let Ok(data) = frame.map_err(Fault::local)?.into_data() else { continue };
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    self.take_event(&line).await?;
                    line.clear();
                }
            }
        }
        Ok(())
    }

    async fn list(&mut self) -> Result<Version, Fault> {
        let mut page = self.api.page(self.kind, "", None).await?;
        if std::mem::take(&mut self.absent) {
            info!(api_version = self.kind.names().0, "{} can be read now", self.kind.names().2);
        }
        self.send(Change::ListBegins).await;
        loop {
            for item in page.items() {
                self.send(self.read(item)?.1).await;
            }
            if let Some(version) = page.end() {
                self.send(Change::ListEnds(version)).await;
                self.position = Some(version);
                return Ok(version);
            }
            page = self.api.page(self.kind, "", Some(&page)).await?;
        }
    }

    async fn take_event(&mut self, line: &[u8]) -> Result<(), Fault> {
        let event: WatchEvent = wire::parse(line)?;
        let json = event.object.get();
        let (version, change) = match event.r#type {
            "ERROR" => return Err(wire::parse::<Status>(json.as_bytes())?.into()),
            "BOOKMARK" => {
                let version = Version::of(&wire::metadata(json.as_bytes())?);
                (version, Change::Bookmark(version))
            }
            "DELETED" => {
                let meta = wire::metadata(json.as_bytes())?;
                (Version::of(&meta), Change::Deleted(Box::new(meta)))
            }
            _ => self.read(json)?,
        };
        self.send(change).await;
        self.position = Some(version);
        Ok(())
    }

    fn read(&self, json: &str) -> Result<(Version, Change), Fault> {
        Ok(match Object::from_json(self.kind, json) {
            Ok(object) => (Version::of(object.meta()), Change::Present(object)),
            Err(error) => {
                let stub = wire::stub(json.as_bytes())?;
                (Version::of(&stub.metadata), Change::Unreadable(Box::new(stub), error))
            }
        })
    }

    /// Waits while the driver is behind, which in turn holds back the server.
    async fn send(&self, change: Change) {
        // The receiver is dropped only as the process ends.
        let _ = self.inputs.send(Input::Change(self.kind, change)).await;
    }
}
