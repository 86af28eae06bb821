//! What every part of the agent is given.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use prometheus::Registry;
use stowage_api::Translator;
use stowage_api::objects::{Node, ObjectKind, Pod};
use stowage_client::{Api, RequestError, collection, read};
use stowage_core::model::Name;
use tokio::sync::{Notify, watch};

use crate::health::Readiness;

/// Pods, by uid.
pub type Pods = BTreeMap<Name, Arc<Pod>>;

/// The cluster and the host, as the agent sees them.
#[derive(Clone)]
pub struct Context {
    /// The API server.
    pub api: Api,
    /// The name of this node.
    pub node_name: Name,
    /// The profiles and the config.
    pub translator: Arc<Translator>,
    /// This node. `None` until it has been read, and while it does not exist.
    pub node: watch::Receiver<Option<Arc<Node>>>,
    /// The pods that are bound here. `None` until all have been listed.
    pub pods: watch::Receiver<Option<Pods>>,
    /// What `/metrics` shows.
    pub registry: Registry,
    /// What `/readyz` waits for.
    pub readiness: Readiness,
    /// Where things are on the host.
    pub paths: Paths,
    /// Notified when NVIDIA's driver has appeared, which only a new container is given.
    pub needs_restart: Arc<Notify>,
}

impl Context {
    /// The pods that are bound here, as of no earlier than this call.
    pub(crate) async fn list_pods(&self) -> Result<Pods, RequestError> {
        let url = collection(ObjectKind::Pod, "");
        let mut pods = Pods::new();
        let insert = |json: &str| {
            let pod: Pod = read::parse(json.as_bytes()).or_else(|_| read::stub(json.as_bytes()))?;
            pods.insert(pod.metadata.uid.0.clone(), pod.into());
            Ok(())
        };
        self.api.list(&url, Some(("spec.nodeName", &self.node_name)), insert).await?;
        Ok(pods)
    }
}

/// Where things are on the host.
#[derive(Clone, Debug)]
pub struct Paths {
    /// The folder that holds `sys`, `proc`, `dev` and `run`.
    pub sysroot: PathBuf,
    /// The kubelet's `--root-dir`.
    pub kubelet: PathBuf,
    /// The kubelet's folder for device plugins, which its `--root-dir` does not move.
    pub device_plugins: PathBuf,
    /// Our own files. Containers mount some, so the path must be the same on the host.
    pub state: PathBuf,
}
