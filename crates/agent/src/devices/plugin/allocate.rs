//! Answers `Allocate`.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use tonic::Status;
use tracing::{info, warn};

use super::proto::{AllocateRequest, AllocateResponse};
use super::scene::{Caller, Scene};
use super::{Plugin, kubelet};
use crate::devices::enforcement::Tenant;
use crate::devices::folders;
use crate::devices::handover::Handover;

/// How long the scene may stay unclear. The kubelet starts no other pod meanwhile.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long it may take to read.
const DEADLINE: Duration = Duration::from_secs(30);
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
            let scene = timeout_at(started + DEADLINE, self.read_scene()).await;
            let scene = scene.unwrap_or_else(|_| Err("the API server does not answer".to_owned()));
            let answer = scene.and_then(|scene| {
                scene.caller(container.device_ids.len()).map(|caller| self.answer(&scene, &caller))
            });
            match answer {
                Ok(answer) => return answer,
                Err(_) if started.elapsed() < PATIENCE => sleep(RETRY_AFTER).await,
                Err(doubt) => {
                    self.allocations.unidentified.inc();
                    let message = format!("Stowage cannot tell which pod is starting: {doubt}");
                    warn!("{message}");
                    return Err(Status::unavailable(message));
                }
            }
        }
    }

    /// The watch will not do for the pods: one that lags could show a predecessor of the same name.
    async fn read_scene(&self) -> Result<Scene<'_>, String> {
        let context = &self.context;
        let (listed, pods) = tokio::join!(kubelet::pods(&context.paths), context.list_pods());
        Ok(Scene {
            translator: &context.translator,
            kind: self.kind,
            pods: pods.map_err(|error| format!("cannot list the node's pods: {error}"))?,
            listed: listed?,
            served: kubelet::served(&context.paths, self.resource())?,
        })
    }

    fn answer(&self, scene: &Scene, caller: &Caller) -> Result<AllocateResponse, Status> {
        let (pod, container) = (caller.pod.metadata.key(), &caller.container.name);
        match self.prepare(scene, caller) {
            Ok(handover) => {
                self.allocations.granted.inc();
                info!(%pod, %container, "granted {}", self.resource());
                Ok(AllocateResponse { container_responses: vec![handover.into()] })
            }
            Err(cause) => {
                self.allocations.refused.inc();
                warn!(%pod, %container, "refused: {cause}");
                Err(Status::failed_precondition(format!("Stowage refuses {container}: {cause}")))
            }
        }
    }

    fn prepare(&self, scene: &Scene, caller: &Caller) -> Result<Handover, String> {
        let cards = self.stock.borrow().get(&self.kind).cloned().unwrap_or_default();
        let shares = &scene.shares(caller, &cards)?;
        let profile = self.profile().agent.clone().unwrap_or_default();
        let mut handover = Handover::new(&profile, shares)?;
        if profile.nvml {
            let (state, uid) = (&self.context.paths.state, &caller.pod.metadata.uid);
            let enforce = folders::create(state, uid, &caller.container.name).and_then(|folder| {
                self.enforcement.apply(&Tenant { shares, folder: &folder, state }, &mut handover)
            });
            enforce.map_err(|error| format!("its limits cannot be set up: {error}"))?;
        }
        Ok(handover)
    }
}
