//! Connects the driver to a real API server.
//!
//! The calling thread owns the driver and runs its watches and requests, so a bind wakes no other
//! thread. The lease and the HTTP routes run on a second runtime, the side runtime, where a long
//! decision cannot delay them.

mod console;
mod event_loop;
mod extender;
mod health;
mod lease;
mod metrics;
mod requests;
mod sender;
mod shadow;
mod usage_store;

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stowage_api::Translator;
use stowage_api::objects::{Lease, ObjectKind};
use stowage_api::protocol::agent;
use stowage_client::{Api, ConnectError, Reflector, own_namespace};
use stowage_core::model::{Name, ObjectKey};
use stowage_observe::metrics::Metrics;
use stowage_observe::{Role, SnapshotChannel};
use stowage_server::{MetricsAccess, Server};
use tokio::runtime::{self, Builder};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinError;
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

pub use self::console::ConsoleOptions;
use self::event_loop::EventLoop;
pub use self::extender::ExtenderOptions;
use self::health::Health;
use self::lease::{Elector, Lost};
use self::sender::RequestSender;
use self::shadow::Shadow;
use self::usage_store::UsageStore;
use crate::protocol::{Outcome, WatchEvent};
use crate::{Driver, DriverConfig, Extender, FrontEnd, Handover, Liveness, Request, Scheduling};

/// How many inputs may wait for the driver, and how many it takes in between two decisions.
const INPUT_CAPACITY: usize = 512;
/// How often other tasks may be polled between two polls of the driver: enough to fill its inputs.
const TASK_POLLS: u32 = 4 * INPUT_CAPACITY as u32;
const SIDE_THREADS: usize = 2;
/// How long storing the teams' GPU time may delay the next leader.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_millis(500);

/// What the scheduler and the extender both need to know.
#[derive(Clone, Debug)]
pub struct Options {
    /// The default is `$KUBECONFIG`, then `~/.kube/config`, then the pod's service account.
    pub kubeconfig: Option<PathBuf>,
    /// Pods that name one of these are ours. The first is the source of events.
    pub scheduler_names: Vec<Name>,
    /// Where `/healthz`, `/readyz` and `/metrics` are served.
    pub metrics_listen: SocketAddr,
    /// Who may see the metrics that name pods and gangs.
    pub metrics_access: MetricsAccess,
    /// `None` promises that no other replica runs.
    pub election: Option<Election>,
    /// Compare our choices with those of the scheduler that really has these names, and write nothing.
    pub is_shadow: bool,
    /// How to tell whether the node agents are alive.
    pub liveness: Liveness,
}

/// The Lease that replicas contend for.
#[derive(Clone, Debug)]
pub struct Election {
    /// Replicas that share this name have one leader between them.
    pub name: Name,
    /// By default the pod's own namespace, and `kube-system` outside a pod.
    pub namespace: Option<Name>,
}

/// Why the scheduler could not start or go on.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error("cannot start: {0}")]
    Runtime(#[from] std::io::Error),
    #[error("a task has failed: {0}")]
    Task(#[from] JoinError),
    #[error("cannot set up the metrics: {0}")]
    Metrics(#[from] prometheus::Error),
    #[error(transparent)]
    Server(#[from] stowage_server::Error),
    #[error("the lease was lost to another replica")]
    LeaseLost,
    #[error("gave up the lease, as this replica cannot {0}")]
    CannotWork(&'static str),
}

/// What the event loop receives. `R` is the front end's type of request.
enum Input<R> {
    Watch(ObjectKind, WatchEvent),
    Lease(WatchEvent<Lease>),
    Reply(Box<(Request, Outcome)>),
    Lead(Handover),
    LeaseLost(Lost),
    FrontEnd(R),
}

/// Schedules pods until the lease is lost or it is told to stop. `on_stop` is called inside the
/// runtime, and returns the future that says when to stop.
pub fn run_scheduler<S: Future<Output = ()>>(
    translator: Arc<Translator>,
    options: Options,
    console: ConsoleOptions,
    on_stop: impl FnOnce() -> std::io::Result<S>,
) -> Result<(), Error> {
    block_on(async |side| {
        let stop = on_stop()?;
        let front_end = Scheduling::default();
        let Process { mut event_loop, channel, side_api, identity } =
            Process::start(front_end, "scheduler", translator, &options, side).await?;
        side.spawn(console.start(channel.clone())).await??;
        let first_name = options.scheduler_names.first().cloned().unwrap_or_default();
        let lease = lease_key(
            options.election.clone().unwrap_or(Election { name: first_name, namespace: None }),
        );
        let usage = UsageStore::new(side_api.clone(), lease, event_loop.health.clone());
        if !options.is_shadow {
            usage.restore(event_loop.driver.lend_core()).await;
            side.spawn(usage.clone().keep_current(channel));
        }
        event_loop.watch(&ObjectKind::read_by(&options.scheduler_names));

        let (resign, resigned) = oneshot::channel();
        let election = options.election.filter(|_| !options.is_shadow).map(|election| {
            let (health, inputs) = (event_loop.health.clone(), event_loop.input_sender.clone());
            let elector = Elector::new(side_api, lease_key(election), identity, health);
            side.spawn(run_election(elector, inputs, resigned))
        });
        if election.is_none() && !options.is_shadow {
            event_loop.driver.lead(Handover::Unsettled);
        }
        let handover = event_loop.run_until(stop).await?;
        if event_loop.driver.is_synced() {
            let record = event_loop.driver.lend_core().usage();
            let _ = timeout(LAST_WRITE_TIMEOUT, usage.write(&record)).await;
        }
        if let (Some(election), Ok(())) = (election, resign.send(handover)) {
            // Nothing reads the inputs any more, so nothing may wait to add one.
            drop(event_loop);
            election.await?;
        }
        Ok(())
    })
}

/// Like [`run_scheduler`], but serves kube-scheduler instead of choosing nodes. The election in
/// `options` is kube-scheduler's own, which is only read.
pub fn run_extender<S: Future<Output = ()>>(
    translator: Arc<Translator>,
    options: Options,
    extender: ExtenderOptions,
    on_stop: impl FnOnce() -> std::io::Result<S>,
) -> Result<(), Error> {
    block_on(async |side| {
        let stop = on_stop()?;
        let Process { mut event_loop, side_api, .. } =
            Process::start(Extender::default(), "extender", translator.clone(), &options, side)
                .await?;
        event_loop.watch(&extender::WATCHED_KINDS);

        let (health, inputs) = (event_loop.health.clone(), event_loop.input_sender.clone());
        if let Some(lease) = options.election.map(lease_key) {
            let (health, inputs) = (health.clone(), inputs.clone());
            side.spawn(extender::lead_with_kube_scheduler(side_api, lease, health, inputs));
        } else {
            event_loop.driver.lead(Handover::Unsettled);
        }
        let server = side.spawn(extender.serve(translator, health, inputs));
        tokio::select! {
            stopped = event_loop.run_until(stop) => stopped.map(drop),
            Ok(Err(error)) = server => Err(error.into()),
        }
    })
}

/// Runs `main` on this thread, and gives it the side runtime.
fn block_on(main: impl AsyncFnOnce(&runtime::Handle) -> Result<(), Error>) -> Result<(), Error> {
    let side = Builder::new_multi_thread().worker_threads(SIDE_THREADS).enable_all().build()?;
    let own = Builder::new_current_thread().event_interval(TASK_POLLS).enable_all().build()?;
    let result = own.block_on(main(side.handle()));
    side.shutdown_background();
    own.shutdown_background();
    result
}

/// What the scheduler and the extender set up alike.
struct Process<F: FrontEnd> {
    event_loop: EventLoop<F>,
    channel: SnapshotChannel,
    /// A client whose connections the side runtime serves.
    side_api: Api,
    identity: Name,
}

impl<F: FrontEnd> Process<F> {
    /// Connects, and serves the probes. `mode` names the front end in the metrics.
    async fn start(
        front_end: F,
        mode: &str,
        translator: Arc<Translator>,
        options: &Options,
        side: &runtime::Handle,
    ) -> Result<Self, Error> {
        let Options { kubeconfig, scheduler_names, metrics_listen, election, liveness, .. } =
            options;
        let metrics = Metrics::new(scheduler_names)?;
        metrics.register_build_info(mode)?;
        let component = scheduler_names.first().cloned().unwrap_or_default();
        let api = Api::connect(kubeconfig.clone()).await?;
        let api = Arc::new(RequestSender::new(api, component, &metrics)?);
        // A client's connections are served by the runtime in which it was made.
        let side_api = api.count(side.spawn(Api::connect(kubeconfig.clone())).await??);

        let (pod_latency_tracker, attempt_timer) =
            (metrics.pod_latency_tracker()?, metrics.attempt_timer()?);
        let stages = metrics.stages().clone();
        let comparisons = options.is_shadow.then(|| metrics.comparisons()).transpose()?;
        let shadow = comparisons.map(|counters| Shadow::new(translator.clone(), counters));
        let (channel, snapshot_server) = SnapshotChannel::open(translator.clone(), Role::Starting);
        let health = Arc::new(Health::new(
            // A shadow never holds a Lease, so this keeps every write from being sent.
            election.is_some() || options.is_shadow,
            metrics,
            options.metrics_access.clone(),
            channel.clone(),
        ));
        side.spawn(start_probes(*metrics_listen, health.clone())).await??;

        let (identity, origin) = (identity(), Instant::now());
        let config = DriverConfig {
            translator,
            scheduler_names: scheduler_names.clone(),
            identity: identity.clone(),
            epoch: Timestamp::now(),
        };
        let mut driver = Driver::new(front_end, config);
        driver.set_observer(Box::new(attempt_timer));
        driver.check_agent_liveness(liveness.clone());

        let (input_sender, inputs) = mpsc::channel(INPUT_CAPACITY);
        let (client, namespace) = (api.api().clone(), &liveness.namespace);
        let leases = Reflector::of_leases(client, namespace, input_sender.clone(), Input::Lease);
        let leases = Some(leases.with_label(agent::MARK).with_short_watches().empty_if_forbidden());
        let event_loop = EventLoop {
            driver,
            api,
            health,
            snapshot_server,
            pod_latency_tracker,
            stages,
            origin,
            input_sender,
            inputs,
            leases,
            shadow,
        };
        Ok(Self { event_loop, channel, side_api, identity })
    }
}

async fn start_probes(address: SocketAddr, health: Arc<Health>) -> Result<(), Error> {
    let server = Server::bind(address, None).await?;
    info!(address = %server.address(), "serving /healthz, /readyz and /metrics");
    tokio::spawn(server.serve(health.routes()));
    Ok(())
}

/// The pod's name, and a part that sets this process apart from every other in that pod.
fn identity() -> Name {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "stowage".to_owned());
    format!("{host}_{:016x}", RandomState::new().hash_one(std::process::id())).into()
}

fn lease_key(Election { name, namespace }: Election) -> ObjectKey {
    ObjectKey::new(namespace.unwrap_or_else(own_namespace), name)
}

/// Acquires the lease and renews it, until it is lost or `resigned` says to release it.
async fn run_election<R>(
    mut elector: Elector,
    inputs: mpsc::Sender<Input<R>>,
    resigned: oneshot::Receiver<Handover>,
) {
    let term = async {
        let handover = elector.acquire().await;
        // The driver may be slow to take the input, and renewals must not wait for it.
        let (_, lost) = tokio::join!(inputs.send(Input::Lead(handover)), elector.hold());
        let _ = inputs.send(Input::LeaseLost(lost)).await;
    };
    let handover = tokio::select! {
        () = term => return,
        handover = resigned => handover.unwrap_or(Handover::Unsettled),
    };
    if let Err(error) = elector.release(handover).await {
        warn!("cannot release the lease, so it will expire: {error}");
    }
}
