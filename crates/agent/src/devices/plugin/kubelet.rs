//! What we ask of the kubelet, and what we read of its files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use stowage_client::RequestError;
use stowage_core::model::{Name, ObjectKey};
use tonic::transport::{Channel, Endpoint};

use super::proto;
use super::proto::device_plugin::RegisterRequest;
use super::proto::device_plugin::registration_client::RegistrationClient;
use super::proto::pod_resources::ListPodResourcesRequest;
use super::proto::pod_resources::pod_resources_lister_client::PodResourcesListerClient;
use crate::Paths;

const TIMEOUT: Duration = Duration::from_secs(10);

/// The containers whose devices the kubelet has on record: each pod's uid, and the name.
pub(super) type AllocatedContainers = BTreeSet<(Name, Name)>;

/// A connection to the socket on which device plugins register.
pub(super) struct Registrar {
    socket: PathBuf,
    client: RegistrationClient<Channel>,
}

impl Registrar {
    pub async fn connect(paths: &Paths) -> Result<Self, String> {
        let socket = paths.device_plugins.join("kubelet.sock");
        Ok(Self { client: RegistrationClient::new(connect(&socket).await?), socket })
    }

    /// Tells the kubelet that `resource` is served at the socket called `endpoint`.
    pub async fn register(mut self, resource: &str, endpoint: &str) -> Result<(), String> {
        let request = RegisterRequest {
            version: proto::VERSION.to_owned(),
            endpoint: endpoint.to_owned(),
            resource_name: resource.to_owned(),
        };
        with_timeout(&self.socket, self.client.register(request)).await.map(drop)
    }
}

async fn connect(socket: &Path) -> Result<Channel, String> {
    let url = format!("unix://{}", socket.display());
    with_timeout(socket, async { Endpoint::from_shared(url)?.connect().await }).await
}

async fn with_timeout<T, E: std::error::Error>(
    socket: &Path,
    step: impl Future<Output = Result<T, E>>,
) -> Result<T, String> {
    let outcome = tokio::time::timeout(TIMEOUT, step).await.map_err(RequestError::local);
    let outcome = outcome.and_then(|outcome| outcome.map_err(RequestError::local));
    outcome.map_err(|error| format!("{}: {error}", socket.display()))
}

/// The pods that the kubelet knows, including the one that it is admitting.
pub(super) async fn pods(paths: &Paths) -> Result<BTreeSet<ObjectKey>, String> {
    let socket = paths.kubelet.join("pod-resources/kubelet.sock");
    let mut client = PodResourcesListerClient::new(connect(&socket).await?);
    let list = with_timeout(&socket, client.list(ListPodResourcesRequest {})).await?.into_inner();
    Ok(list.pod_resources.into_iter().map(|pod| ObjectKey::new(pod.namespace, pod.name)).collect())
}

/// Reads the checkpoint, which the kubelet writes after each container's allocation.
pub(super) fn allocated_containers(
    paths: &Paths,
    resource: &str,
) -> Result<AllocatedContainers, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Checkpoint {
        data: Data,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Data {
        // With this, a missing key is an error and only null is an empty list.
        #[serde(deserialize_with = "Option::deserialize")]
        pod_device_entries: Option<Vec<Entry>>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Entry {
        #[serde(rename = "PodUID")]
        pod_uid: Name,
        container_name: Name,
        resource_name: String,
    }

    let file = paths.device_plugins.join("kubelet_internal_checkpoint");
    let read = || Ok::<Checkpoint, std::io::Error>(serde_json::from_slice(&std::fs::read(&file)?)?);
    let checkpoint = read().map_err(|error| format!("{}: {error}", file.display()))?;
    let entries = checkpoint.data.pod_device_entries.into_iter().flatten();
    let own = entries.filter(|entry| entry.resource_name == resource);
    Ok(own.map(|entry| (entry.pod_uid, entry.container_name)).collect())
}
