//! Rules that tell the proxy which requests get a fault, and which one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use http::Method;
use serde_json::Value;
use tokio::sync::watch;

/// A request that reached the proxy.
#[derive(Clone, Debug)]
pub struct Call {
    /// The HTTP method.
    pub method: Method,
    /// The path, without the query.
    pub path: String,
    /// The query, without the question mark.
    pub query: String,
    /// The body, or null.
    pub body: Value,
    /// The API server's status, once it has given one.
    pub status: Option<u16>,
}

impl Call {
    /// Whether it asks for a change.
    pub fn is_write(&self) -> bool {
        self.method != Method::GET
    }

    /// Whether it starts a watch.
    pub fn is_watch(&self) -> bool {
        self.query.split('&').any(|pair| matches!(pair, "watch=true" | "watch=1"))
    }

    /// Whether it lists or watches a resource, such as `pods`.
    pub fn follows(&self, resource: &str) -> bool {
        !self.is_write() && self.path.rsplit('/').next() == Some(resource)
    }

    /// Whether it lists a resource.
    pub fn lists(&self, resource: &str) -> bool {
        self.follows(resource) && !self.is_watch()
    }

    /// Whether it concerns a Lease.
    pub fn is_lease(&self) -> bool {
        self.path.starts_with("/apis/coordination.k8s.io/")
    }

    /// Whether it is a Binding.
    pub fn is_binding(&self) -> bool {
        self.path.ends_with("/binding")
    }

    /// Whether it is a Binding of the named pod.
    pub fn binds(&self, pod: &str) -> bool {
        self.path.ends_with(&format!("/pods/{pod}/binding"))
    }
}

/// What the proxy does to a request.
#[derive(Clone)]
pub enum Fault {
    /// Forwards it after a pause, even if the client has given up by then.
    Delay(Duration),
    /// Forwards it once the gate is open, even if the client has given up by then.
    Hold(Gate),
    /// Closes the connection and never forwards it.
    DropRequest,
    /// Forwards it, then closes the connection instead of replying.
    DropReply,
    /// Closes the connection at once, and forwards it once the gate is open.
    DropAndHold(Gate),
    /// Answers with this status and never forwards it.
    Refuse(u16),
    /// Ends a watch as the API server does when its version is too old: 200, then a 410 event.
    Expire,
}

/// Keeps requests back until it is opened.
#[derive(Clone, Default)]
pub struct Gate(watch::Sender<bool>);

impl Gate {
    /// Lets the waiting requests, and all later ones, through.
    pub fn open(&self) {
        self.0.send_replace(true);
    }

    pub(crate) async fn opened(&self) {
        // This cannot fail: `self` is the sender.
        let _ = self.0.subscribe().wait_for(|&open| open).await;
    }
}

/// A fault, and the requests that it applies to.
pub struct Rule {
    matches: Box<dyn Fn(&Call) -> bool + Send>,
    fault: Fault,
    limit: usize,
    chance: f64,
    pub(crate) handle: RuleHandle,
}

impl Rule {
    /// Strikes every request that `matches`.
    pub fn new(fault: Fault, matches: impl Fn(&Call) -> bool + Send + 'static) -> Self {
        let handle = RuleHandle::default();
        Self { matches: Box::new(matches), fault, limit: usize::MAX, chance: 1.0, handle }
    }

    /// Strikes only so many times.
    pub fn times(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Strikes only with this probability.
    pub fn chance(self, chance: f64) -> Self {
        Self { chance, ..self }
    }

    /// `roll` is uniform between 0 and 1.
    pub(crate) fn strike(&self, call: &Call, roll: f64) -> Option<Fault> {
        let is_live = !self.handle.lifted.load(SeqCst) && self.handle.strikes() < self.limit;
        (is_live && roll < self.chance && (self.matches)(call)).then(|| {
            self.handle.strikes.fetch_add(1, SeqCst);
            self.fault.clone()
        })
    }
}

/// A rule that is in force.
#[derive(Clone, Default)]
pub struct RuleHandle {
    strikes: Arc<AtomicUsize>,
    lifted: Arc<AtomicBool>,
}

impl RuleHandle {
    /// How many requests it has struck.
    pub fn strikes(&self) -> usize {
        self.strikes.load(SeqCst)
    }

    /// Ends it.
    pub fn lift(&self) {
        self.lifted.store(true, SeqCst);
    }
}
