//! Starts the agent's parts, and releases its Lease on shutdown.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use prometheus::Registry;
use stowage_api::Translator;
use stowage_api::file::FileError;
use stowage_client::{Api, ConnectError};
use stowage_core::model::Name;
use stowage_server::{MetricsAccess, Server};
use tracing::info;

use crate::health::{self, Readiness};
use crate::lease::Lease;
use crate::{Context, CpuOptions, Paths, cpus, devices, informer};

/// How to run the agent.
#[derive(Debug)]
pub struct Options {
    /// The default is `$KUBECONFIG`, then `~/.kube/config`, then the pod's service account.
    pub kubeconfig: Option<PathBuf>,
    /// The name of this node.
    pub node_name: Name,
    /// Where `/healthz`, `/readyz` and `/metrics` are served.
    pub metrics_listen: SocketAddr,
    /// Who may see the metrics that name pods.
    pub metrics_access: MetricsAccess,
    /// The namespace of its Lease.
    pub lease_namespace: Name,
    /// How often the Lease is renewed.
    pub lease_interval: Duration,
    /// Where things are on the host.
    pub paths: Paths,
    /// How to treat its CPUs.
    pub cpus: CpuOptions,
    /// Which devices to serve, and how.
    pub devices: devices::Options,
}

/// Why the agent could not start, or go on.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Server(#[from] stowage_server::Error),
    #[error("cannot start: {0}")]
    Runtime(#[from] std::io::Error),
    #[error("cannot set up the metrics: {0}")]
    Metrics(#[from] prometheus::Error),
    #[error(
        "NVIDIA's driver has appeared since the agent started: it stops, so that its next container gets NVML"
    )]
    NewDriver,
}

/// Serves this node until it is told to stop. `on_stop` is called inside the runtime, and returns
/// the future that says when to stop.
pub fn run<S: Future<Output = ()>>(
    translator: Arc<Translator>,
    options: Options,
    on_stop: impl FnOnce() -> std::io::Result<S>,
) -> Result<(), Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async { serve(translator, options, on_stop()?).await });
    runtime.shutdown_background();
    result
}

async fn serve(
    translator: Arc<Translator>,
    options: Options,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let api = Api::connect(options.kubeconfig).await?;
    let server = Server::bind(options.metrics_listen, None).await?;

    let (readiness, registry) = (Readiness::default(), Registry::new());
    #[cfg(target_os = "linux")]
    registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
    let context = Context {
        node: informer::node(&api, &options.node_name, &readiness),
        pods: informer::pods(&api, &options.node_name, &readiness),
        api,
        node_name: options.node_name,
        translator,
        registry,
        readiness,
        paths: options.paths,
        needs_restart: Arc::default(),
    };
    cpus::start(&context, options.cpus)?;
    let usage = devices::start(&context, options.devices)?;

    info!(address = %server.address(), "serving /healthz, /readyz and /metrics");
    let routes =
        health::routes(context.readiness.clone(), context.registry.clone(), options.metrics_access);
    tokio::spawn(server.serve(routes));
    let lease = Lease::new(&context, &options.lease_namespace, usage);
    let outcome = tokio::select! {
        () = lease.renew_every(options.lease_interval) => Ok(()),
        () = stop => Ok(()),
        () = context.needs_restart.notified() => Err(Error::NewDriver),
    };
    info!("stopping");
    lease.release().await;
    outcome
}
