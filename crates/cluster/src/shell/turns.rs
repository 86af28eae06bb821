//! The loop that gives the driver its inputs and sends its requests.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stowage_api::objects::Lease;
use stowage_client::Follower;
use stowage_observe::metrics::{Journeys, Stages};
use stowage_observe::{Host, Role};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout_at};
use tracing::info;

use super::health::Health;
use super::wire::Wire;
use super::{Error, INPUT_CAPACITY, Input, console};
use crate::protocol::{Change, Failure, Now, Outcome};
use crate::{Driver, Handover, Request};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long requests in flight are waited for on the way out.
const SETTLING_TIME: Duration = Duration::from_millis(700);

pub(super) struct Shell {
    pub driver: Driver,
    pub wire: Arc<Wire>,
    pub health: Arc<Health>,
    /// Where the metrics and the console ask about the core.
    pub host: Host,
    pub journeys: Journeys,
    pub stages: Stages,
    pub origin: Instant,
    pub sender: mpsc::Sender<Input>,
    pub inputs: mpsc::Receiver<Input>,
    /// Not started until an agent is seen, so a cluster without any needs no right to list Leases.
    pub leases: Option<Follower<Lease, Input>>,
}

impl Shell {
    /// Runs until the lease is lost. Dropping the future loses no input.
    pub async fn drive(&mut self) -> Result<(), Error> {
        let (mut batch, mut next_beat) = (Vec::new(), Instant::now());
        loop {
            for request in self.driver.poll(self.now()) {
                self.dispatch(request);
            }
            let now = self.origin.elapsed();
            for (uid, milestone, at) in self.driver.take_milestones() {
                self.journeys.record(&uid, milestone, at, now);
            }
            self.host.set_role(self.role());
            if Instant::now() >= next_beat {
                self.health.beat();
                self.journeys.tally(self.driver.workload(), now);
                next_beat = Instant::now() + HEARTBEAT;
            }
            if !self.health.is_ready() && self.driver.is_synced() {
                info!("the cluster has been read");
                self.health.set_ready();
            }
            if let Some(leases) = self.leases.take_if(|_| self.driver.has_agents()) {
                tokio::spawn(leases.run());
            }

            let due = self.driver.next_wake().and_then(|moment| self.origin.checked_add(moment));
            let wake = due.map_or(next_beat, |due| due.min(next_beat));
            let pause = async {
                // A timer would cost a millisecond between two batches of decisions.
                match wake <= Instant::now() {
                    true => tokio::task::yield_now().await,
                    false => sleep_until(wake).await,
                }
            };
            tokio::select! {
                biased;
                // The window spaces these out, so they cannot keep the inputs waiting.
                Some(look) = self.host.next() => look.answer(self.driver.core_mut()),
                _ = self.inputs.recv_many(&mut batch, INPUT_CAPACITY) => {}
                () = pause => {}
            }
            for input in batch.drain(..) {
                self.take(input)?;
            }
        }
    }

    /// Stops asking, and gives the requests in flight a moment to end.
    pub async fn settle(&mut self) -> Result<Handover, Error> {
        self.driver.retire();
        let deadline = Instant::now() + SETTLING_TIME;
        while self.driver.in_flight() > 0
            && Instant::now() < deadline
            && let Ok(Some(input)) = timeout_at(deadline, self.inputs.recv()).await
        {
            self.take(input)?;
        }
        Ok(self.driver.handover())
    }

    fn take(&mut self, input: Input) -> Result<(), Error> {
        match input {
            Input::Change(kind, change) => {
                let (now, is_object) = (self.now(), matches!(change, Change::Present(_)));
                self.driver.observe(kind, change, now);
                if is_object {
                    self.stages.translated(kind, self.origin.elapsed() - now.moment);
                }
            }
            Input::Lease(change) => {
                console::pass_on_usage(&self.host, &change);
                self.driver.observe_lease(change, self.now());
            }
            Input::Reply(reply) => self.driver.reply(reply.0, reply.1, self.now()),
            Input::Lead(handover) => self.driver.lead(handover),
            Input::Question(question) => self.driver.ask(question, self.now()),
            Input::LeaseLost => return Err(Error::LeaseLost),
        }
        Ok(())
    }

    fn dispatch(&self, request: Request) {
        let (wire, health, replies) = (self.wire.clone(), self.health.clone(), self.sender.clone());
        tokio::spawn(async move {
            let outcome = if request.call.is_write() && !health.may_write() {
                Outcome::Failed(Failure::NotNow, "the lease has run out".into())
            } else {
                wire.send(&request).await
            };
            let _ = replies.send(Input::Reply(Box::new((request, outcome)))).await;
        });
    }

    fn role(&self) -> Role {
        match (self.health.is_ready(), self.driver.is_standby()) {
            (false, _) => Role::Starting,
            (true, true) => Role::Standby,
            (true, false) => Role::Leader,
        }
    }

    fn now(&self) -> Now {
        Now { moment: self.origin.elapsed(), wall: Timestamp::now() }
    }
}
