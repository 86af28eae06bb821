//! Keeps the number of open connections within a limit.
//!
//! At the limit an old connection is closed and the new one is served. If new ones were refused
//! instead, a client that only holds connections open would lock out the kubelet's probes.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Resource, getrlimit};
use tokio::task::JoinHandle;

const MOST_CONNECTIONS: u64 = 1024;
/// A process has two servers at most, so half of its descriptors stay free for its own work.
const SHARE_OF_DESCRIPTORS: u64 = 4;

/// How far a connection has come. It is shared with the requests on that connection.
#[derive(Clone, Default)]
pub(crate) struct Activity(Arc<AtomicU8>);

/// The values of an [`Activity`], in the order in which connections are closed.
const UNUSED: u8 = 0;
const IDLE: u8 = 1;
const HANDLING: u8 = 2;

pub(crate) struct Handling(Activity);

impl Activity {
    pub fn begin_handling(&self) -> Handling {
        self.0.store(HANDLING, Relaxed);
        Handling(self.clone())
    }

    /// Whether no whole request has arrived yet.
    pub fn is_unused(&self) -> bool {
        self.0.load(Relaxed) == UNUSED
    }
}

impl Drop for Handling {
    fn drop(&mut self) {
        self.0.0.store(IDLE, Relaxed);
    }
}

pub(crate) struct Connection {
    pub peer: IpAddr,
    pub activity: Activity,
    pub task: JoinHandle<()>,
}

pub(crate) struct Connections {
    /// Oldest first. Some may have ended.
    open: Vec<Connection>,
    limit: usize,
}

impl Connections {
    pub fn new() -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let limit = (descriptors / SHARE_OF_DESCRIPTORS).clamp(1, MOST_CONNECTIONS);
        Self { open: Vec::new(), limit: limit as usize }
    }

    pub async fn add(&mut self, connection: Connection) {
        self.open.retain(|open| !open.task.is_finished());
        if self.open.len() >= self.limit
            && let Some(position) = self.least_deserving()
        {
            let closed = self.open.remove(position).task;
            closed.abort();
            // Its descriptor is free only once the task has ended.
            let _ = closed.await;
        }
        self.open.push(connection);
    }

    /// Of the client with the most connections, the oldest of those that are doing least.
    fn least_deserving(&self) -> Option<usize> {
        let mut counts = HashMap::<IpAddr, isize>::new();
        self.open.iter().for_each(|open| *counts.entry(open.peer).or_default() += 1);
        let rank = |open: &Connection| (-counts[&open.peer], open.activity.0.load(Relaxed));
        (0..self.open.len()).min_by_key(|position| rank(&self.open[*position]))
    }
}
