//! Leader election on a Lease.
//!
//! Every write is a compare-and-swap. The times in the Lease are for people: a standby judges
//! expiry by how long it has seen the same version, and the leader by when it sent its last renewal.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use jiff::Timestamp;
use serde_json::{Value, json};
use stowage_client::{Api, RequestError, leases};
use stowage_core::model::{Name, ObjectKey};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use super::health::Health;
use crate::Handover;

const LEASE_DURATION: Duration = Duration::from_secs(10);
/// How long after sending a renewal the leader may write. The rest allows for unequal clocks.
const WRITE_WINDOW: Duration = Duration::from_secs(8);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const POLL_EVERY: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(3);

/// Set on release to the number of the term that ended with no Binding on its way.
const SETTLED_TERM: &str = "stowage.dev/settled-term";

/// Why this replica no longer leads.
#[derive(Debug)]
pub(super) enum Lost {
    /// Another replica holds the lease, or has held it since our last renewal.
    ToAnother,
    /// It has released the lease, because it cannot do what is named here.
    GivenUp(&'static str),
}

pub(super) struct Elector {
    api: Api,
    key: ObjectKey,
    identity: Name,
    health: Arc<Health>,
    /// The Lease as last read or written; null if it does not exist.
    lease: Value,
    seen_since: Instant,
    started: Instant,
    /// The lease duration that the last holder wrote. Zero if none has been seen.
    holder_duration: Duration,
}

impl Elector {
    pub fn new(api: Api, key: ObjectKey, identity: Name, health: Arc<Health>) -> Self {
        let (lease, seen_since, holder_duration) = (Value::Null, Instant::now(), Duration::ZERO);
        Self { api, key, identity, health, lease, seen_since, started: seen_since, holder_duration }
    }

    /// Waits until the lease is ours.
    pub async fn acquire(&mut self) -> Handover {
        loop {
            // A replica that could not place pods yet leaves the lease to one that can.
            if self.health.is_ready() && self.health.failure_since(self.started).is_some() {
                sleep(POLL_EVERY).await;
            } else if self.health.is_ready() {
                match self.try_acquire().await {
                    Ok(Some(handover)) => {
                        info!(lease = %self.key, identity = %self.identity, "leading");
                        return handover;
                    }
                    Ok(None) => {}
                    Err(error) if error.is(StatusCode::CONFLICT) => {}
                    Err(error) => warn!(lease = %self.key, "cannot contend for the lease: {error}"),
                }
                sleep(POLL_EVERY).await;
            } else {
                self.health.until_ready().await;
            }
        }
    }

    async fn try_acquire(&mut self) -> Result<Option<Handover>, RequestError> {
        self.read().await?;
        let has_expired = self.seen_since.elapsed() >= self.holder_duration;
        let settled_term = self.lease["metadata"]["annotations"][SETTLED_TERM].as_str();
        let handover = match self.holder() {
            None if self.lease.is_null() && self.holder_duration.is_zero() => Handover::Clean,
            // The holder of a deleted Lease has yet to notice.
            None if self.lease.is_null() && !has_expired => return Ok(None),
            None if settled_term == Some(&self.term().to_string()) => Handover::Clean,
            // If we are the holder, our own write succeeded and its reply was lost.
            Some(holder) if !has_expired && *holder != *self.identity => return Ok(None),
            _ => Handover::Unsettled,
        };
        let spec = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": LEASE_DURATION.as_secs(),
            "leaseTransitions": if self.lease.is_null() { 0 } else { self.term() + 1 },
            "acquireTime": micro_time(),
        });
        let mut lease = self.lease.clone();
        lease["metadata"]["name"] = json!(self.key.name);
        lease["spec"] = spec;
        self.renew(lease).await?;
        Ok(Some(handover))
    }

    /// Renews the lease until it is lost. While the API server is away, this process may not write
    /// but remains the holder, and it goes on if nobody has taken the lease meanwhile.
    pub async fn hold(&mut self) -> Lost {
        let term = self.term();
        let (mut next, mut renewing_since) = (Instant::now() + RENEW_EVERY, Instant::now());
        loop {
            sleep_until(next).await;
            next = Instant::now() + RENEW_EVERY;
            if !self.health.is_alive() {
                continue;
            }
            // Only failures while the lease could be renewed count. In an outage of the whole API
            // server, no other replica would do better.
            if let Some(task) = self.health.failure_since(renewing_since) {
                if let Err(error) = self.release(Handover::Unsettled).await {
                    warn!("cannot release the lease, so it will expire: {error}");
                }
                return Lost::GivenUp(task);
            }
            let Err(error) = self.renew(self.lease.clone()).await else { continue };
            renewing_since = Instant::now();
            warn!(lease = %self.key, "cannot renew the lease: {error}");
            next = Instant::now() + POLL_EVERY;
            // An earlier renewal may have landed unseen, which also shows as a conflict.
            if self.read().await.is_ok() && !(self.is_ours() && self.term() == term) {
                self.health.allow_writes_until(None);
                return Lost::ToAnother;
            }
        }
    }

    /// Gives the lease up if it is ours.
    pub async fn release(&mut self, handover: Handover) -> Result<(), RequestError> {
        self.health.allow_writes_until(None);
        // A renewal that was cut short may or may not have landed, or may land in between.
        for _ in 0..2 {
            self.read().await?;
            if !self.is_ours() {
                break;
            }
            let mut lease = self.lease.clone();
            lease["spec"]["holderIdentity"] = json!("");
            if handover == Handover::Clean {
                lease["metadata"]["annotations"][SETTLED_TERM] = json!(self.term().to_string());
            }
            match self.write(&lease).await {
                Err(error) if error.is(StatusCode::CONFLICT) => {}
                done => return done,
            }
        }
        Ok(())
    }

    async fn renew(&mut self, mut lease: Value) -> Result<(), RequestError> {
        let sent = Instant::now();
        lease["spec"]["renewTime"] = json!(micro_time());
        self.write(&lease).await?;
        self.health.allow_writes_until(Some(sent + WRITE_WINDOW));
        Ok(())
    }

    async fn write(&mut self, lease: &Value) -> Result<(), RequestError> {
        let (method, url) = match self.lease {
            Value::Null => (Method::POST, self.collection()),
            _ => (Method::PUT, self.url()),
        };
        self.lease = self.api.json(TIMEOUT, method, &url, Some(lease)).await?;
        Ok(())
    }

    async fn read(&mut self) -> Result<(), RequestError> {
        let lease = match self.api.json(TIMEOUT, Method::GET, &self.url(), None).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Value::Null,
            found => found?,
        };
        if lease != self.lease {
            (self.lease, self.seen_since) = (lease, Instant::now());
            self.health.set_leader(self.holder());
        }
        if self.holder().is_some() {
            let seconds = self.lease["spec"]["leaseDurationSeconds"].as_u64().unwrap_or_default();
            self.holder_duration = Duration::from_secs(seconds).max(LEASE_DURATION);
        }
        Ok(())
    }

    fn holder(&self) -> Option<&str> {
        self.lease["spec"]["holderIdentity"].as_str().filter(|holder| !holder.is_empty())
    }

    fn is_ours(&self) -> bool {
        self.holder() == Some(&self.identity)
    }

    fn term(&self) -> u64 {
        self.lease["spec"]["leaseTransitions"].as_u64().unwrap_or_default()
    }

    fn collection(&self) -> String {
        leases(&self.key.namespace)
    }

    fn url(&self) -> String {
        format!("{}/{}", self.collection(), self.key.name)
    }
}

fn micro_time() -> String {
    format!("{:.6}", Timestamp::now())
}
