//! Notes when pods are bound, at the least cost to a machine that is being measured.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http::{Request, header};
use http_body_util::BodyExt;
use kube::client::Body;
use tokio::task::JoinHandle;

use crate::api::RUNTIME;
use crate::{Api, Object, eventually_within, locked};

const PODS: &str = "/api/v1/namespaces/default/pods";
const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const LONGEST_RUN: Duration = Duration::from_secs(900);

/// The times at which pods of the default namespace were bound, since this was started.
pub struct BindLog {
    times: Arc<Mutex<Vec<(String, Instant)>>>,
    reader: JoinHandle<()>,
}

impl BindLog {
    /// Starts to listen.
    pub fn start(api: &Api) -> Self {
        let version = api.get(&format!("{PODS}?limit=1")).version().to_owned();
        let times = Arc::new(Mutex::new(Vec::new()));
        let reader = RUNTIME.spawn(follow(api.clone(), version, Arc::clone(&times)));
        Self { times, reader }
    }

    /// Waits for `count` binds in all, and returns the time of each.
    #[track_caller]
    pub fn await_count(&self, count: usize) -> Vec<Instant> {
        eventually_within(LONGEST_RUN, &format!("{count} pods are bound"), || {
            assert!(!self.reader.is_finished(), "the watch of the pods has failed");
            locked(&self.times).len() >= count
        });
        locked(&self.times).iter().map(|(_, time)| *time).collect()
    }

    /// The binds so far of the pods whose names begin with `prefix`.
    pub fn of_pods(&self, prefix: &str) -> Vec<(String, Instant)> {
        assert!(!self.reader.is_finished(), "the watch of the pods has failed");
        locked(&self.times).iter().filter(|(name, _)| name.starts_with(prefix)).cloned().collect()
    }
}

impl Drop for BindLog {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

/// The API server ends a watch that falls behind, which one may on a busy machine.
async fn follow(api: Api, mut version: String, times: Arc<Mutex<Vec<(String, Instant)>>>) {
    loop {
        let uri =
            format!("{PODS}?watch=true&fieldSelector=spec.nodeName!%3D&resourceVersion={version}");
        let request = Request::get(uri).header(header::ACCEPT, ONLY_METADATA).body(Body::empty());
        let reply = api.send(request.expect("a well-formed request")).await;
        let mut body = reply.expect("a watch of the pods").into_body();
        let mut line = Vec::new();
        while let Some(Ok(frame)) = body.frame().await {
            for piece in frame.into_data().unwrap_or_default().split_inclusive(|it| *it == b'\n') {
                line.extend_from_slice(piece);
                if line.ends_with(b"\n") {
                    let event = String::from_utf8_lossy(&line);
                    // A pod enters the selection once; its later changes are `MODIFIED`.
                    if event.starts_with(r#"{"type":"ADDED""#) {
                        locked(&times)
                            .push((first_text(&event, "name").to_owned(), Instant::now()));
                    }
                    version = first_text(&event, "resourceVersion").to_owned();
                    line.clear();
                }
            }
        }
    }
}

/// The first value under a key that needs no escaping. Parsing the whole event would cost more.
fn first_text<'a>(event: &'a str, key: &str) -> &'a str {
    let (_, rest) = event.split_once(&format!("\"{key}\":\"")).expect(event);
    rest.split('"').next().unwrap_or_default()
}
