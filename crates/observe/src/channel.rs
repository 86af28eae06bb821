//! Lets other threads read a scheduler that one thread owns.
//!
//! A [`SnapshotChannel`] sends a [`SchedulerRequest`], and the owner answers it between two decisions. The owner's
//! thread only copies data; the thread that asked formats it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use stowage_api::Translator;
use stowage_api::protocol::usage::{self, Usage};
use stowage_core::Scheduler;
use stowage_core::model::Name;
use stowage_core::snapshot::Snapshot;
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::time::Instant;

use crate::shadow::{Comparison, Comparisons};

/// A snapshot is cached for this long, however many clients ask for one.
const SNAPSHOT_LIFE: Duration = Duration::from_millis(500);
/// After a costly request, the next one waits for this many times as long as that one took.
const PAUSE_FACTOR: u32 = 9;
/// An agent's report of actual usage is shown for this long.
const USAGE_LIFE: Duration = Duration::from_secs(120);

/// For each node, the time and the text of its agent's last usage report. The text is parsed on
/// demand.
type Reports = HashMap<Name, (Instant, Name)>;

/// What the observed scheduler is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It has not read the whole cluster yet.
    Starting,
    /// It follows the cluster, and another replica places the pods.
    Standby,
    /// It places pods.
    Leader,
    /// It compares its choices with another scheduler's, and writes nothing.
    Shadow,
    /// It holds the final state of a simulation.
    Simulation,
}

/// What the observed scheduler knows of its own place in the cluster.
#[derive(Clone, Debug, Default)]
pub struct Contact {
    /// Since when it has failed to watch pods or nodes. What it shows is that old.
    pub lost_at: Option<Instant>,
    /// The host name of the replica that leads.
    pub leader: Option<String>,
}

/// The scheduler no longer answers.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the scheduler is stopping")]
pub struct Closed;

/// A function that is to run on the scheduler's thread.
pub struct SchedulerRequest(Box<dyn FnOnce(&mut Scheduler) + Send>);

impl SchedulerRequest {
    /// Runs the request. This places and evicts nothing.
    pub fn answer(self, scheduler: &mut Scheduler) {
        self.0(scheduler);
    }
}

/// The end of a [`SnapshotChannel`] that stays on the scheduler's thread.
pub struct SnapshotServer {
    requests: mpsc::Receiver<SchedulerRequest>,
    role: watch::Sender<Role>,
    contact: watch::Sender<Contact>,
    reports: watch::Sender<Reports>,
    comparisons: watch::Sender<Comparisons>,
}

impl SnapshotServer {
    /// The next request; `None` once every [`SnapshotChannel`] is dropped. Cancelling the future loses no
    /// request.
    pub async fn next(&mut self) -> Option<SchedulerRequest> {
        self.requests.recv().await
    }

    /// Publishes what the scheduler is doing now.
    pub fn set_role(&self, role: Role) {
        self.role.send_replace(role);
    }

    /// Publishes whether the scheduler follows the cluster, and who leads.
    pub fn set_contact(&self, contact: Contact) {
        self.contact.send_replace(contact);
    }

    /// Publishes a comparison of shadow mode.
    pub fn add_comparison(&self, comparison: Comparison) {
        self.comparisons.send_modify(|all| all.add(comparison));
    }

    /// Publishes the usage report of a node's agent, or that there is none.
    pub fn set_usage(&self, node: Name, report: Option<&str>) {
        self.reports.send_modify(|reports| match report {
            Some(report) => drop(reports.insert(node, (Instant::now(), report.into()))),
            None => drop(reports.remove(&node)),
        });
    }
}

/// The clients' end of the channel. Clones share one cached snapshot.
#[derive(Clone)]
pub struct SnapshotChannel(Arc<Shared>);

struct Shared {
    translator: Arc<Translator>,
    requests: mpsc::Sender<SchedulerRequest>,
    role: watch::Receiver<Role>,
    contact: watch::Receiver<Contact>,
    reports: watch::Receiver<Reports>,
    comparisons: watch::Receiver<Comparisons>,
    latest: Mutex<Option<(Instant, Arc<Snapshot>)>>,
    /// When the next costly request may be sent.
    next_costly_request: Mutex<Instant>,
}

impl SnapshotChannel {
    /// Both ends of a channel to a scheduler that reads objects with `translator`.
    pub fn open(translator: Arc<Translator>, role: Role) -> (Self, SnapshotServer) {
        let ((request_sender, requests), (role_sender, role)) =
            (mpsc::channel(1), watch::channel(role));
        let (latest, next_costly_request) = (Mutex::default(), Mutex::new(Instant::now()));
        let (report_sender, reports) = watch::channel(Reports::new());
        let (comparisons, contact) = (watch::Sender::default(), watch::Sender::default());
        let shared = Shared {
            translator,
            requests: request_sender,
            role,
            contact: contact.subscribe(),
            reports,
            comparisons: comparisons.subscribe(),
            latest,
            next_costly_request,
        };
        (
            Self(Arc::new(shared)),
            SnapshotServer {
                requests,
                role: role_sender,
                contact,
                reports: report_sender,
                comparisons,
            },
        )
    }

    /// The scheduler's translator, which has the device profiles and words the reasons.
    pub fn translator(&self) -> &Arc<Translator> {
        &self.0.translator
    }

    /// What the scheduler is doing.
    pub fn role(&self) -> Role {
        *self.0.role.borrow()
    }

    /// What the containers of a node actually use, if its agent has reported that recently.
    pub fn usage(&self, node: &str) -> Vec<Usage> {
        let report = self.0.reports.borrow().get(node).cloned();
        let report = report.filter(|(at, _)| at.elapsed() < USAGE_LIFE);
        report.and_then(|(_, text)| usage::parse(&text).ok()).unwrap_or_default()
    }

    pub(crate) fn contact(&self) -> Contact {
        self.0.contact.borrow().clone()
    }

    pub(crate) fn comparisons(&self) -> Comparisons {
        self.0.comparisons.borrow().clone()
    }

    /// A snapshot that is at most half a second old.
    pub async fn snapshot(&self) -> Result<Arc<Snapshot>, Closed> {
        let mut latest = self.0.latest.lock().await;
        if let Some((_, snapshot)) = latest.as_ref().filter(|(at, _)| at.elapsed() < SNAPSHOT_LIFE)
        {
            return Ok(snapshot.clone());
        }
        let snapshot = Arc::new(self.request(Scheduler::snapshot).await?);
        *latest = Some((Instant::now(), snapshot.clone()));
        Ok(snapshot)
    }

    /// Sends a request that may be costly. Together, such requests get at most a tenth of the
    /// scheduler's time.
    pub async fn ask<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Scheduler) -> T + Send + 'static,
    ) -> Result<T, Closed> {
        let channel = self.clone();
        let (answer, answered) = oneshot::channel();
        // This runs as a task of its own, so that a client cannot escape the rate limit by
        // disconnecting.
        tokio::spawn(async move {
            let mut next_costly_request = channel.0.next_costly_request.lock().await;
            tokio::time::sleep_until(*next_costly_request).await;
            if answer.is_closed() {
                return;
            }
            let timed = channel.request(|scheduler| {
                let start = Instant::now();
                (read(scheduler), start.elapsed())
            });
            if let Ok((value, took)) = timed.await {
                *next_costly_request = Instant::now() + took * PAUSE_FACTOR;
                let _ = answer.send(value);
            }
        });
        answered.await.map_err(|_| Closed)
    }

    async fn request<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Scheduler) -> T + Send + 'static,
    ) -> Result<T, Closed> {
        let (answer, answered) = oneshot::channel();
        let request = SchedulerRequest(Box::new(|scheduler| drop(answer.send(read(scheduler)))));
        self.0.requests.send(request).await.map_err(|_| Closed)?;
        answered.await.map_err(|_| Closed)
    }
}
