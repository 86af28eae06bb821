//! The schedulers that are compared. Both run with leader election and an administrator's token.

use std::ops::Deref;

use serde_json::json;
use stowage_lab::{ControlPlane, PodBuilder, Process, Scheduler, stowage_binary};

#[derive(Clone, Copy)]
pub enum Contender {
    Stowage,
    /// With its default plugins and sampling of nodes, and its client limit lifted.
    KubeScheduler,
}

impl Contender {
    pub const BOTH: [Self; 2] = [Self::Stowage, Self::KubeScheduler];

    pub fn name(self) -> &'static str {
        match self {
            Self::Stowage => "stowage",
            Self::KubeScheduler => "kube-scheduler",
        }
    }

    pub fn claim(self, pod: PodBuilder) -> PodBuilder {
        let name = match self {
            Self::Stowage => "stowage",
            Self::KubeScheduler => "default-scheduler",
        };
        pod.spec(json!({"schedulerName": name}))
    }

    /// `turn` names its Lease, so that it need not wait for that of an earlier run to expire.
    pub fn start(self, plane: &ControlPlane, turn: usize) -> Box<dyn Deref<Target = Process>> {
        let lease = format!("{}-{turn}", self.name());
        match self {
            Self::Stowage => {
                let arguments = ["--leader-elect-resource-name", &lease, "--agent-timeout", "24h"];
                Box::new(Scheduler::spawn(&stowage_binary(), &plane.kubeconfig(), &arguments))
            }
            Self::KubeScheduler => {
                let election = json!({"leaderElect": true, "resourceName": lease});
                Box::new(Box::new(plane.kube_scheduler(json!({"leaderElection": election}))))
            }
        }
    }
}

pub fn peak_mib(process: &Process) -> f64 {
    process.peak_resident_kib() as f64 / 1024.0
}
