//! Keeps the teams' GPU time on a Lease of its own, so that it outlasts the scheduler.
//!
//! Every replica reads it once, and counts on from there by itself. Only the leader writes, and only
//! once it has read: a record that it could not read is never overwritten.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::{Method, StatusCode};
use serde_json::{Value, json};
use stowage_api::protocol::usage_record::{self, KEY};
use stowage_client::{Api, RequestError, leases};
use stowage_core::model::ObjectKey;
use stowage_core::usage::UsageRecord;
use stowage_core::{Event, Scheduler};
use stowage_observe::{Role, SnapshotChannel};
use tokio::time::sleep;
use tracing::warn;

use super::health::Health;

/// A scheduler that is killed loses the pods that have ended since the last write.
const WRITE_EVERY: Duration = Duration::from_secs(60);
const LOOK_AT_ROLE_EVERY: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) struct UsageStore {
    api: Api,
    key: ObjectKey,
    health: Arc<Health>,
    was_read: Arc<AtomicBool>,
}

impl UsageStore {
    /// `leader_lease` is the Lease that replicas contend for.
    pub fn new(api: Api, leader_lease: ObjectKey, health: Arc<Health>) -> Self {
        let name = format!("{}{}", leader_lease.name, usage_record::LEASE_SUFFIX);
        Self {
            api,
            key: ObjectKey::new(leader_lease.namespace, name),
            health,
            was_read: Arc::default(),
        }
    }

    /// Gives the core what is stored. Call it before any pod is placed, as the order can depend on it.
    pub async fn restore(&self, core: &mut Scheduler) {
        if let Some(record) = self.read().await {
            record.into_iter().for_each(|record| core.handle(Event::Usage(Box::new(record))));
            self.was_read.store(true, Relaxed);
        }
    }

    /// Reads the record if that has failed so far, and then writes it for as long as this replica leads.
    pub async fn keep_current(self, channel: SnapshotChannel) {
        while !self.was_read.load(Relaxed) {
            sleep(WRITE_EVERY).await;
            let Some(record) = self.read().await else { continue };
            let event = record.map(|record| Event::Usage(Box::new(record)));
            let restored =
                channel.ask(|core| event.into_iter().for_each(|event| core.handle(event))).await;
            self.was_read.store(restored.is_ok(), Relaxed);
        }
        loop {
            sleep(LOOK_AT_ROLE_EVERY).await;
            if channel.role() == Role::Leader {
                let Ok(record) = channel.ask(Scheduler::usage).await else { return };
                self.write(&record).await;
                sleep(WRITE_EVERY - LOOK_AT_ROLE_EVERY).await;
            }
        }
    }

    /// Does nothing unless this replica may write, has read the stored record, and has something to store.
    pub async fn write(&self, record: &UsageRecord) {
        if self.health.may_write()
            && self.was_read.load(Relaxed)
            && !record.teams.is_empty()
            && let Err(error) = self.send(usage_record::write(record)).await
        {
            warn!(lease = %self.key, "cannot store the teams' GPU time: {error}");
        }
    }

    /// `None` if it cannot be read, and `Some(None)` if nothing is stored.
    async fn read(&self) -> Option<Option<UsageRecord>> {
        let record = match self.api.json::<Value>(TIMEOUT, Method::GET, &self.url(), None).await {
            Ok(lease) => {
                lease["metadata"]["annotations"][KEY].as_str().map(usage_record::parse).transpose()
            }
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(None),
            Err(error) => Err(error.to_string()),
        };
        record.inspect_err(|cause| warn!(lease = %self.key, "the teams' GPU time is not stored until this can be read: {cause}")).ok()
    }

    async fn send(&self, text: String) -> Result<(), RequestError> {
        let lease = json!({"metadata": {"name": self.key.name, "labels": {KEY: "true"}, "annotations": {KEY: text}}});
        match self.api.merge_patch(&self.url(), &lease).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => {
                let url = leases(&self.key.namespace);
                self.api.json::<Value>(TIMEOUT, Method::POST, &url, Some(&lease)).await.map(drop)
            }
            patched => patched.map(drop),
        }
    }

    fn url(&self) -> String {
        format!("{}/{}", leases(&self.key.namespace), self.key.name)
    }
}
