//! Answers the kubelet's `Allocate` call.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use tonic::Status;
use tracing::{info, warn};

use super::node_view::{NodeView, StartingContainer};
use super::proto::device_plugin::{
    AllocateRequest, AllocateResponse, CdiDevice, ContainerAllocateResponse, DeviceSpec, Mount,
};
use super::{Plugin, kubelet};
use crate::devices::container_edits::ContainerEdits;
use crate::devices::enforcement::ContainerSetup;
use crate::devices::{device_nodes, folders};

/// How long to keep trying to tell which container is starting. The kubelet starts no other pod
/// meanwhile.
const IDENTIFY_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the API server and the kubelet may take to answer.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_millis(200);

impl Plugin {
    pub(super) async fn allocate(
        &self,
        request: AllocateRequest,
    ) -> Result<AllocateResponse, Status> {
        let [container] = &request.container_requests[..] else {
            return Err(Status::invalid_argument("Stowage serves one container in each call"));
        };
        let started = Instant::now();
        loop {
            let view = timeout_at(started + READ_TIMEOUT, self.read_node_view()).await;
            let view = view.unwrap_or_else(|_| Err("the API server does not answer".to_owned()));
            let answer = view.and_then(|view| {
                view.starting_container(container.device_ids.len())
                    .map(|starting| self.answer(&view, &starting))
            });
            match answer {
                Ok(answer) => return answer,
                Err(_) if started.elapsed() < IDENTIFY_TIMEOUT => sleep(RETRY_AFTER).await,
                Err(cause) => {
                    self.allocations.unidentified.inc();
                    let message = format!("Stowage cannot tell which pod is starting: {cause}");
                    warn!("{message}");
                    return Err(Status::unavailable(message));
                }
            }
        }
    }

    /// The pods are listed afresh, as a lagging watch could show an earlier pod of the same name.
    async fn read_node_view(&self) -> Result<NodeView<'_>, String> {
        let context = &self.context;
        let (listed, pods) = tokio::join!(kubelet::pods(&context.paths), context.list_pods());
        Ok(NodeView {
            translator: &context.translator,
            kind: self.kind,
            pods: pods.map_err(|error| format!("cannot list the node's pods: {error}"))?,
            listed: listed?,
            allocated: kubelet::allocated_containers(&context.paths, self.resource())?,
        })
    }

    fn answer(
        &self,
        view: &NodeView,
        starting: &StartingContainer,
    ) -> Result<AllocateResponse, Status> {
        let (pod, container) = (starting.pod.metadata.key(), &starting.container.name);
        match self.prepare(view, starting) {
            Ok(edits) => {
                self.allocations.granted.inc();
                info!(%pod, %container, "granted {}", self.resource());
                Ok(AllocateResponse { container_responses: vec![to_response(edits)] })
            }
            Err(cause) => {
                self.allocations.refused.inc();
                warn!(%pod, %container, "refused: {cause}");
                Err(Status::failed_precondition(format!("Stowage refuses {container}: {cause}")))
            }
        }
    }

    fn prepare(
        &self,
        view: &NodeView,
        starting: &StartingContainer,
    ) -> Result<ContainerEdits, String> {
        let cards = self.offered.borrow().get(&self.kind).cloned().unwrap_or_default();
        let shares = &view.shares(starting, &cards)?;
        let profile = self.profile().agent.clone().unwrap_or_default();
        let mut edits = ContainerEdits::new(&profile, shares)?;
        if starting.pod.spec.host_users == Some(false) {
            edits.adapt_to_user_namespace();
        }
        if profile.nvml {
            edits.cdi_devices =
                self.cdi.names(&cards, shares.iter().map(|it| &it.card.detected.id));
            edits.devices.extend(device_nodes::of(shares, &self.context.paths.sysroot));
            let (state, uid) = (&self.context.paths.state, &starting.pod.metadata.uid);
            let enforce =
                folders::create(state, uid, &starting.container.name).and_then(|folder| {
                    self.enforcement
                        .apply(&ContainerSetup { shares, folder: &folder, state }, &mut edits)
                });
            enforce.map_err(|error| format!("its limits cannot be set up: {error}"))?;
        }
        Ok(edits)
    }
}

fn to_response(
    ContainerEdits { env, devices, mounts, cdi_devices }: ContainerEdits,
) -> ContainerAllocateResponse {
    let mounts = mounts.into_iter().map(|mount| Mount {
        container_path: mount.container_path,
        host_path: mount.host_path,
        read_only: !mount.writable,
    });
    let devices = devices.into_iter().map(|node| DeviceSpec {
        container_path: node.container_path,
        host_path: node.host_path,
        permissions: "rw".to_owned(),
    });
    ContainerAllocateResponse {
        envs: env,
        mounts: mounts.collect(),
        devices: devices.collect(),
        cdi_devices: cdi_devices.into_iter().map(|name| CdiDevice { name }).collect(),
    }
}
