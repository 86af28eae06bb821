//! What we ask of the kubelet, and what we read of its files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::uri::PathAndQuery;
use prost::Message;
use serde::Deserialize;
use stowage_client::RequestError;
use stowage_core::model::{Name, ObjectKey};
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;

use super::proto::{self, ListPodResourcesResponse, RegisterRequest};
use crate::Paths;

const DEADLINE: Duration = Duration::from_secs(10);

/// The containers whose devices the kubelet has on record: each pod's uid, and the name.
pub(super) type Served = BTreeSet<(Name, Name)>;

/// A connection to one of the kubelet's sockets.
pub(super) struct Line {
    socket: PathBuf,
    client: Grpc<Channel>,
}

impl Line {
    async fn open(socket: PathBuf) -> Result<Self, String> {
        let connect = async {
            Endpoint::from_shared(format!("unix://{}", socket.display()))?.connect().await
        };
        Ok(Self { client: Grpc::new(in_time(&socket, connect).await?), socket })
    }

    /// The line on which device plugins register.
    pub async fn to_registrar(paths: &Paths) -> Result<Self, String> {
        Self::open(paths.device_plugins.join("kubelet.sock")).await
    }

    /// Tells the kubelet that `resource` is served at the socket called `endpoint`.
    pub async fn register(self, resource: &str, endpoint: &str) -> Result<(), String> {
        let request = RegisterRequest {
            version: proto::VERSION.to_owned(),
            endpoint: endpoint.to_owned(),
            resource_name: resource.to_owned(),
        };
        self.call(proto::REGISTER, request).await
    }

    async fn call<Q, A>(mut self, method: &'static str, question: Q) -> Result<A, String>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        in_time(&self.socket, self.client.ready()).await?;
        let (request, method) = (tonic::Request::new(question), PathAndQuery::from_static(method));
        let answer = self.client.unary(request, method, ProstCodec::default());
        in_time(&self.socket, answer).await.map(tonic::Response::into_inner)
    }
}

async fn in_time<T, E: std::error::Error>(
    socket: &Path,
    step: impl Future<Output = Result<T, E>>,
) -> Result<T, String> {
    let outcome = tokio::time::timeout(DEADLINE, step).await.map_err(RequestError::local);
    let outcome = outcome.and_then(|outcome| outcome.map_err(RequestError::local));
    outcome.map_err(|error| format!("{}: {error}", socket.display()))
}

/// The pods that the kubelet has taken up, the one that it is admitting among them.
pub(super) async fn pods(paths: &Paths) -> Result<BTreeSet<ObjectKey>, String> {
    let line = Line::open(paths.kubelet.join("pod-resources/kubelet.sock")).await?;
    let list: ListPodResourcesResponse = line.call(proto::LIST_PODS, ()).await?;
    Ok(list.pod_resources.into_iter().map(|pod| ObjectKey::new(pod.namespace, pod.name)).collect())
}

/// Reads the checkpoint, which the kubelet writes after each container's allocation.
pub(super) fn served(paths: &Paths, resource: &str) -> Result<Served, String> {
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
