//! A stand-in for the API server, for runs that would take the real one an hour.
//!
//! It keeps nodes and pods, takes Bindings and merge patches, and checks nothing. Each of the two
//! kinds can be watched once, and every other kind is empty.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Method, Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::control_plane::write_kubeconfig;
use crate::server::Server;
use crate::{Object, locked, merge};

type Body = UnsyncBoxBody<Bytes, io::Error>;

/// It stops when dropped.
pub struct StandInServer {
    state: Arc<Mutex<State>>,
    kubeconfig: NamedTempFile,
    _server: Server,
}

struct State {
    revision: u64,
    events: u64,
    nodes: Collection,
    pods: Collection,
}

struct Collection {
    objects: HashMap<String, Value>,
    changes: UnboundedSender<Bytes>,
    unwatched: Option<UnboundedReceiver<Bytes>>,
}

impl StandInServer {
    /// Starts an empty one.
    pub fn start() -> Self {
        let [nodes, pods] = [(); 2].map(|()| {
            let (changes, unwatched) = unbounded_channel();
            Collection { objects: HashMap::new(), changes, unwatched: Some(unwatched) }
        });
        let state = Arc::new(Mutex::new(State { revision: 1, events: 0, nodes, pods }));
        let shared = Arc::clone(&state);
        let server = Server::start(move |request| handle(Arc::clone(&shared), request));
        let kubeconfig = NamedTempFile::new().expect("a temporary file");
        write_kubeconfig(kubeconfig.path(), json!({"server": server.url()}), json!({}));
        Self { state, kubeconfig, _server: server }
    }

    /// A kubeconfig that leads to it.
    pub fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }

    /// Creates a node or a pod.
    pub fn create(&self, object: impl Into<Value>) {
        let (mut object, mut state) = (object.into(), locked(&self.state));
        object["metadata"]["uid"] = format!("uid-{}", state.revision).into();
        state.announce("ADDED", object);
    }

    /// How many events have been written.
    pub fn events(&self) -> u64 {
        locked(&self.state).events
    }

    /// Deletes every pod.
    pub fn delete_pods(&self) {
        let mut state = locked(&self.state);
        for pod in std::mem::take(&mut state.pods.objects).into_values() {
            state.announce("DELETED", pod);
        }
    }
}

impl State {
    fn announce(&mut self, change: &str, mut object: Value) -> Value {
        self.revision += 1;
        object["metadata"]["resourceVersion"] = self.revision.to_string().into();
        let kind = if object["kind"] == "Node" { &mut self.nodes } else { &mut self.pods };
        let line = format!("{{\"type\":\"{change}\",\"object\":{object}}}\n");
        kind.changes.send(line.into()).expect("a watch that lasts");
        if change != "DELETED" {
            kind.objects.insert(object.name().to_owned(), object.clone());
        }
        object
    }

    /// `None` for an object that does not exist.
    fn answer(&mut self, method: &Method, path: &[&str], body: Value) -> Option<Value> {
        self.events += u64::from(path.ends_with(&["events"]));
        let (mut object, is_binding) = match path {
            [.., "nodes", name] => (self.nodes.objects.get(*name)?.clone(), false),
            [.., "pods", name] | [.., "pods", name, "status"] => {
                (self.pods.objects.get(*name)?.clone(), false)
            }
            [.., "pods", name, "binding"] => (self.pods.objects.get(*name)?.clone(), true),
            _ => return Some(json!({"metadata": {"resourceVersion": "1"}})),
        };
        if is_binding {
            object["spec"]["nodeName"] = body["target"]["name"].clone();
            merge(&mut object, json!({"metadata": body["metadata"]}));
        } else if method == Method::PATCH {
            merge(&mut object, body);
            if let Some(annotations) = object["metadata"]["annotations"].as_object_mut() {
                annotations.retain(|_, value| !value.is_null());
            }
        } else {
            return Some(object);
        }
        Some(self.announce("MODIFIED", object))
    }
}

async fn handle(
    state: Arc<Mutex<State>>,
    request: Request<Incoming>,
) -> io::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let (mut state, path) = (locked(&state), head.uri.path().split('/').collect::<Vec<_>>());
    if head.uri.query().is_some_and(|query| query.contains("watch=true")) {
        let changes = match path[..] {
            [.., "nodes"] => state.nodes.unwatched.take(),
            [.., "pods"] => state.pods.unwatched.take(),
            _ => None,
        };
        let lines = stream::unfold(changes, |changes| async {
            let mut changes = changes?;
            Some((Ok(Frame::data(changes.recv().await?)), Some(changes)))
        });
        return Ok(Response::new(BodyExt::boxed_unsync(StreamBody::new(
            lines.chain(stream::pending()),
        ))));
    }
    let answer =
        state.answer(&head.method, &path, serde_json::from_slice(&body).unwrap_or_default());
    let status = if answer.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    let body = Full::from(answer.unwrap_or_default().to_string()).map_err(io::Error::other);
    Response::builder().status(status).body(body.boxed_unsync()).map_err(io::Error::other)
}
