//! Follows a collection: a list, then every change in order, across restarts of the API server.

use std::collections::HashSet;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use http::Request;
use http_body_util::BodyExt;
use kube::client::Body;
use serde_json::Value;
use tokio::sync::oneshot;

use crate::api::RUNTIME;
use crate::{Api, Object};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// What happened to the collection.
pub enum Change<'a> {
    /// An object was added or changed.
    Put(&'a Value),
    /// The object with this UID is gone.
    Gone(&'a str),
}

/// A watch that runs on a thread of its own until this is dropped.
pub struct Watch {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Watch {
    /// Lists `path` and follows it from there. `observe` is given one moment at a time: a single
    /// change, or all the differences that a list shows. It may call the API.
    pub fn start(api: &Api, path: &str, observe: impl FnMut(&[Change]) + Send + 'static) -> Self {
        let (stop, mut stopped) = oneshot::channel();
        let mut reflector = Reflector {
            api: api.clone(),
            path: path.to_owned(),
            observe: Box::new(observe),
            known: HashSet::new(),
            version: None,
        };
        reflector.list();
        let thread = thread::spawn(move || {
            while stopped.try_recv() == Err(oneshot::error::TryRecvError::Empty) {
                match reflector.version.clone() {
                    Some(version) => reflector.watch(&version, &mut stopped),
                    None => reflector.list(),
                }
                thread::sleep(RETRY_PAUSE);
            }
        });
        Self { stop: Some(stop), thread: Some(thread) }
    }

    /// Whether it is still following: an observer that panics ends it.
    pub fn is_alive(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| !thread.is_finished())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.stop = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

type Observer = Box<dyn FnMut(&[Change]) + Send>;

struct Reflector {
    api: Api,
    path: String,
    observe: Observer,
    known: HashSet<String>,
    /// Where to resume, or nothing if only a list will do.
    version: Option<String>,
}

impl Reflector {
    fn list(&mut self) {
        let Ok(list) = self.api.try_get(&self.path) else { return };
        let objects = list.items("/items");
        let listed: HashSet<String> = objects.iter().map(|object| object.uid().into()).collect();
        let gone = self.known.difference(&listed).map(|uid| Change::Gone(uid));
        (self.observe)(&gone.chain(objects.iter().map(Change::Put)).collect::<Vec<_>>());
        self.known = listed;
        self.version = Some(list.version().to_owned());
    }

    fn watch(&mut self, version: &str, stopped: &mut oneshot::Receiver<()>) {
        let uri = format!("{}?watch=true&resourceVersion={version}", self.path);
        let request = Request::get(uri).body(Body::empty()).expect("a well-formed request");
        let Some(Ok(reply)) = unless_stopped(stopped, self.api.send(request)) else { return };
        if !reply.status().is_success() {
            self.version = None;
            return;
        }
        let mut body = reply.into_body();
        let mut unread = Vec::new();
        while let Some(Some(Ok(frame))) = unless_stopped(stopped, body.frame()) {
            unread.extend_from_slice(&frame.into_data().unwrap_or_default());
            while let Some(end) = unread.iter().position(|&byte| byte == b'\n') {
                self.apply(&serde_json::from_slice(&unread[..end]).expect("a watch event"));
                unread.drain(..=end);
            }
        }
    }

    fn apply(&mut self, event: &Value) {
        let object = &event["object"];
        match event.text("/type") {
            "ADDED" | "MODIFIED" => {
                self.known.insert(object.uid().to_owned());
                (self.observe)(&[Change::Put(object)]);
            }
            "DELETED" => {
                self.known.remove(object.uid());
                (self.observe)(&[Change::Gone(object.uid())]);
            }
            _ => return self.version = None,
        }
        self.version = Some(object.version().to_owned());
    }
}

fn unless_stopped<T>(
    stopped: &mut oneshot::Receiver<()>,
    work: impl Future<Output = T>,
) -> Option<T> {
    RUNTIME.block_on(async {
        tokio::select! {
            biased;
            _ = stopped => None,
            outcome = work => Some(outcome),
        }
    })
}
