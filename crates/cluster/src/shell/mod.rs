//! Connects the driver to a real API server.
//!
//! The calling thread owns the driver and runs its watches and requests, so a bind wakes no other
//! thread. The lease and the HTTP routes are on the *side*, where a long decision cannot delay them.

mod console;
mod extender;
mod health;
mod lease;
mod requests;
mod turns;
mod wire;

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stowage_api::Translator;
use stowage_api::objects::{Lease, ObjectKind};
use stowage_api::protocol::agent;
use stowage_client::{Api, ConnectError, Follower, own_namespace};
use stowage_core::model::{Name, ObjectKey};
use stowage_observe::metrics::Metrics;
use stowage_observe::{Role, Window};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Handle};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinError;
use tokio::time::Instant;
use tracing::{info, warn};

pub use self::console::Console;
pub use self::extender::Extension;
use self::health::Health;
use self::lease::{Elector, Lost};
use self::turns::Shell;
use self::wire::Wire;
use crate::protocol::{Change, Now, Outcome, Version};
use crate::{Driver, Handover, Liveness, Question, Request};

/// How many inputs may wait for the driver, and how many it takes in between two decisions.
const INPUT_CAPACITY: usize = 512;
/// How often tasks may run between two turns of the driver: enough to fill its inputs.
const POLLS_PER_TURN: u32 = 4 * INPUT_CAPACITY as u32;
const SIDE_THREADS: usize = 2;

/// How to run the live scheduler.
#[derive(Clone, Debug)]
pub struct Options {
    /// Without one: `$KUBECONFIG`, then `~/.kube/config`, then the pod's service account.
    pub kubeconfig: Option<PathBuf>,
    /// Pods that name one of these are ours. The first is the source of events.
    pub scheduler_names: Vec<Name>,
    /// Where `/healthz`, `/readyz` and `/metrics` are served.
    pub metrics_listen: SocketAddr,
    /// `None` serves none.
    pub console: Option<Console>,
    /// `None` promises that no other replica runs.
    pub election: Option<Election>,
    /// How the node agents are judged.
    pub liveness: Liveness,
    /// Serve kube-scheduler instead of placing pods. The election is then that of kube-scheduler.
    pub extension: Option<Extension>,
}

/// The Lease that replicas contend for.
#[derive(Clone, Debug)]
pub struct Election {
    /// Its name.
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
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
    #[error("cannot start: {0}")]
    Runtime(#[from] std::io::Error),
    #[error("a task has failed: {0}")]
    Task(#[from] JoinError),
    #[error("cannot set up the metrics: {0}")]
    Metrics(#[from] prometheus::Error),
    #[error(transparent)]
    Server(#[from] stowage_webhook::Error),
    #[error("the lease was lost to another replica")]
    LeaseLost,
}

enum Input {
    Change(ObjectKind, Change),
    Lease(Change<Lease>),
    Reply(Box<(Request, Outcome)>),
    Lead(Handover),
    LeaseLost,
    Question(Question),
}

/// Schedules pods until SIGTERM or SIGINT arrives, or the lease is lost.
pub fn run(translator: Arc<Translator>, options: Options) -> Result<(), Error> {
    let side = Builder::new_multi_thread().worker_threads(SIDE_THREADS).enable_all().build()?;
    let own = Builder::new_current_thread().event_interval(POLLS_PER_TURN).enable_all().build()?;
    let result = own.block_on(serve(translator, options, side.handle()));
    side.shutdown_background();
    own.shutdown_background();
    result
}

async fn serve(translator: Arc<Translator>, options: Options, side: &Handle) -> Result<(), Error> {
    let Options {
        kubeconfig,
        scheduler_names,
        metrics_listen,
        console,
        election,
        liveness,
        extension,
    } = options;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let metrics = Metrics::new(&scheduler_names)?;
    metrics.announce(if extension.is_some() { "extender" } else { "scheduler" })?;
    let component = scheduler_names.first().cloned().unwrap_or_default();
    let wire = Arc::new(Wire::new(Api::connect(kubeconfig.clone()).await?, component, &metrics)?);
    // A client's connections are served by the runtime in which it was made.
    let (api, side_api) =
        (wire.api.clone(), wire.count(side.spawn(Api::connect(kubeconfig)).await??));

    let (journeys, stopwatch) = (metrics.journeys()?, metrics.stopwatch()?);
    let stages = metrics.stages().clone();
    let (window, host) = Window::open(translator.clone(), Role::Starting);
    let health = Arc::new(Health::new(election.is_some(), metrics, window.clone()));
    side.spawn(start_probes(metrics_listen, health.clone())).await??;
    if let Some(console) = console {
        side.spawn(console.start(window)).await??;
    }

    let (sender, inputs) = mpsc::channel(INPUT_CAPACITY);
    let (identity, origin) = (identity(), Instant::now());
    let mut driver =
        Driver::new(translator.clone(), scheduler_names, identity.clone(), Timestamp::now());
    driver.core_mut().set_observer(Box::new(stopwatch));
    let start = Now { moment: Duration::ZERO, wall: Timestamp::now() };
    for kind in ObjectKind::ALL {
        if extension.is_none() || extender::FOLLOWED.contains(&kind) {
            let follower = Follower::new(api.clone(), kind, sender.clone(), Input::Change);
            let follower = match kind {
                // A leader places nothing until its watch of the pods has caught up with the present.
                ObjectKind::Pod => follower.starting_from_cache(),
                // Without topologies, the pods that need one wait and say so.
                ObjectKind::Topology => follower.unless_forbidden(),
                _ => follower,
            };
            tokio::spawn(follower.run());
        } else {
            driver.observe(kind, Change::ListEnds(Version::default()), start);
        }
    }
    let leases =
        Follower::of_leases(api.clone(), &liveness.namespace, sender.clone(), Input::Lease);
    let leases = Some(leases.with_label(agent::MARK).unless_forbidden());
    driver.judge_agents(liveness);
    let (resign, resigned) = oneshot::channel();
    let mut candidacy = None;
    match election.map(lease_key) {
        None => driver.lead(Handover::Unsettled),
        Some(lease) if extension.is_some() => {
            side.spawn(extender::follow(side_api, lease, health.clone(), sender.clone()));
        }
        Some(lease) => {
            let elector = Elector::new(side_api, lease, identity, health.clone());
            candidacy = Some(side.spawn(campaign(elector, sender.clone(), resigned)));
        }
    }
    let server = extension.map(|extension| {
        driver.act_as_extender();
        side.spawn(extension.serve(translator, health.clone(), sender.clone()))
    });

    let mut shell =
        Shell { driver, wire, health, host, journeys, stages, origin, sender, inputs, leases };
    tokio::select! {
        lost = shell.drive() => return lost,
        Some(Ok(Err(error))) = async { Some(server?.await) } => return Err(error.into()),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    info!("stopping");
    let handover = shell.settle().await?;
    if let (Some(campaign), Ok(())) = (candidacy, resign.send(handover)) {
        // Nothing reads the inputs any more, so nothing may wait to add one.
        drop(shell);
        campaign.await?;
    }
    Ok(())
}

async fn start_probes(address: SocketAddr, health: Arc<Health>) -> Result<(), Error> {
    let listener =
        TcpListener::bind(address).await.map_err(|error| Error::Listen(address, error))?;
    info!(address = %listener.local_addr()?, "serving /healthz, /readyz and /metrics");
    tokio::spawn(axum::serve(listener, health.routes()).into_future());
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

async fn campaign(
    mut elector: Elector,
    inputs: mpsc::Sender<Input>,
    resigned: oneshot::Receiver<Handover>,
) {
    let term = async {
        let handover = elector.acquire().await;
        // The driver may be slow to take the news, and renewals must not wait for it.
        let (_, Lost) = tokio::join!(inputs.send(Input::Lead(handover)), elector.hold());
        let _ = inputs.send(Input::LeaseLost).await;
    };
    let handover = tokio::select! {
        () = term => return,
        handover = resigned => handover.unwrap_or(Handover::Unsettled),
    };
    if let Err(fault) = elector.release(handover).await {
        warn!("cannot release the lease, so it will expire: {fault}");
    }
}
