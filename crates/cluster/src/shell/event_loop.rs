//! The event loop that gives the driver its inputs and sends its requests.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stowage_api::objects::{Lease, ObjectKind};
use stowage_client::Reflector;
use stowage_observe::metrics::{PodLatencyTracker, Stages};
use stowage_observe::{Role, SnapshotServer};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout_at};
use tracing::info;

use super::health::Health;
use super::lease::Lost;
use super::sender::RequestSender;
use super::{Error, INPUT_CAPACITY, Input, console, metrics};
use crate::protocol::{Failure, Now, Outcome, ResourceVersion, WatchEvent};
use crate::{Driver, FrontEnd, Handover, ProgressEntry, Request};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long requests in flight are waited for during shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(700);

pub(super) struct EventLoop<F: FrontEnd> {
    pub driver: Driver<F>,
    pub api: Arc<RequestSender>,
    pub health: Arc<Health>,
    /// Where the metrics and the console ask about the core.
    pub snapshot_server: SnapshotServer,
    pub pod_latency_tracker: PodLatencyTracker,
    pub stages: Stages,
    pub origin: Instant,
    pub input_sender: mpsc::Sender<Input<F::Request>>,
    pub inputs: mpsc::Receiver<Input<F::Request>>,
    /// Not started until an agent is seen, so a cluster without any needs no right to list Leases.
    pub leases: Option<Reflector<Lease, Input<F::Request>>>,
    pub shadow: Option<super::Shadow>,
}

impl<F: FrontEnd> EventLoop<F> {
    /// Starts a reflector for each of `kinds`. The driver is told that all other kinds are empty.
    pub fn watch(&mut self, kinds: &[ObjectKind]) {
        for kind in ObjectKind::ALL {
            if !kinds.contains(&kind) {
                let empty = WatchEvent::ListEnds(ResourceVersion::default());
                self.driver.observe(kind, empty, self.now());
                continue;
            }
            let (api, inputs) = (self.api.api().clone(), self.input_sender.clone());
            let reflector = Reflector::new(api, kind, inputs, Input::Watch).with_short_watches();
            let reflector = match kind {
                // A stale list is safe, as a leader places nothing until its watch has caught up.
                ObjectKind::Pod => {
                    reflector.starting_from_cache().noting(self.health.pod_watch.clone())
                }
                ObjectKind::Node => reflector.noting(self.health.node_watch.clone()),
                // Without topologies, the pods that need one wait and say so.
                ObjectKind::Topology => reflector.empty_if_forbidden(),
                _ => reflector,
            };
            tokio::spawn(reflector.run());
        }
    }

    /// Runs until `stop` is ready, and returns what the next leader is left with.
    pub async fn run_until(&mut self, stop: impl Future<Output = ()>) -> Result<Handover, Error> {
        tokio::select! {
            ended = self.run() => ended?,
            () = stop => info!("stopping"),
        }
        self.drain().await
    }

    /// Runs until the lease is lost. Dropping the future loses no input.
    async fn run(&mut self) -> Result<(), Error> {
        let (mut batch, mut next_heartbeat) = (Vec::new(), Instant::now());
        loop {
            for request in self.driver.poll(self.now()) {
                self.dispatch(request);
            }
            let now = self.origin.elapsed();
            for ProgressEntry { uid, progress, at } in self.driver.take_progress() {
                self.pod_latency_tracker.record(&uid, metrics::milestone(progress), at, now);
            }
            self.snapshot_server.set_role(self.role());
            if Instant::now() >= next_heartbeat {
                self.health.record_heartbeat();
                self.snapshot_server.set_contact(self.health.contact());
                self.pod_latency_tracker
                    .update_gauges(metrics::pending_work(self.driver.in_progress()), now);
                if let Some(shadow) = self.shadow.as_mut().filter(|_| self.health.is_ready()) {
                    shadow.look_at_waiting_pods(self.driver.lend_core(), &self.snapshot_server);
                }
                next_heartbeat = Instant::now() + HEARTBEAT;
            }
            if !self.health.is_ready() && self.driver.is_synced() {
                info!("the cluster has been read");
                self.health.set_ready();
            }
            if let Some(leases) = self.leases.take_if(|_| self.driver.has_agents()) {
                tokio::spawn(leases.run());
            }

            let due = self.driver.next_wake().and_then(|moment| self.origin.checked_add(moment));
            let wake = due.map_or(next_heartbeat, |due| due.min(next_heartbeat));
            let pause = async {
                // A timer would cost a millisecond between two batches of decisions.
                match wake <= Instant::now() {
                    true => tokio::task::yield_now().await,
                    false => sleep_until(wake).await,
                }
            };
            tokio::select! {
                biased;
                // The channel spaces these out, so they cannot keep the inputs waiting.
                Some(request) = self.snapshot_server.next() => request.answer(self.driver.lend_core()),
                _ = self.inputs.recv_many(&mut batch, INPUT_CAPACITY) => {}
                () = pause => {}
            }
            for input in batch.drain(..) {
                self.handle(input)?;
            }
        }
    }

    /// Stops making requests, and waits briefly for those in flight.
    async fn drain(&mut self) -> Result<Handover, Error> {
        self.driver.retire();
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        while self.driver.in_flight() > 0
            && Instant::now() < deadline
            && let Ok(Some(input)) = timeout_at(deadline, self.inputs.recv()).await
        {
            self.handle(input)?;
        }
        Ok(self.driver.handover())
    }

    fn handle(&mut self, input: Input<F::Request>) -> Result<(), Error> {
        match input {
            Input::Watch(kind, event) => {
                if let Some(shadow) = &mut self.shadow {
                    let core = self.health.is_ready().then(|| self.driver.lend_core());
                    shadow.observe(&event, core, &self.snapshot_server);
                }
                let (now, is_object) = (self.now(), matches!(event, WatchEvent::Present(_)));
                self.driver.observe(kind, event, now);
                if is_object {
                    self.stages.translated(kind, self.origin.elapsed() - now.moment);
                }
            }
            Input::Lease(event) => {
                console::forward_usage(&self.snapshot_server, &event);
                self.driver.observe_lease(event, self.now());
            }
            Input::Reply(reply) => self.driver.reply(reply.0, reply.1, self.now()),
            Input::Lead(handover) => self.driver.lead(handover),
            Input::FrontEnd(request) => self.driver.submit(request, self.now()),
            Input::LeaseLost(Lost::ToAnother) => return Err(Error::LeaseLost),
            Input::LeaseLost(Lost::GivenUp(task)) => return Err(Error::CannotWork(task)),
        }
        Ok(())
    }

    fn dispatch(&self, request: Request) {
        let (api, health, replies) =
            (self.api.clone(), self.health.clone(), self.input_sender.clone());
        tokio::spawn(async move {
            let outcome = if request.call.is_write() && !health.may_write() {
                Outcome::Failed(Failure::TryLater, "the lease has run out".into())
            } else {
                api.send(&request, &health.binds).await
            };
            let _ = replies.send(Input::Reply(Box::new((request, outcome)))).await;
        });
    }

    fn role(&self) -> Role {
        match (self.health.is_ready(), self.driver.is_standby()) {
            (false, _) => Role::Starting,
            (true, _) if self.shadow.is_some() => Role::Shadow,
            (true, true) => Role::Standby,
            (true, false) => Role::Leader,
        }
    }

    fn now(&self) -> Now {
        Now { moment: self.origin.elapsed(), wall: Timestamp::now() }
    }
}
