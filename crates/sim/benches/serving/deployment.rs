//! A Deployment with the default strategy, as Kubernetes' controllers run it.

use std::cmp::Reverse;

use serde_json::{Value, json};

use crate::cluster::{Cluster, Outcome};

pub struct Deployment {
    name: String,
    limits: Value,
    pub replicas: usize,
    revision: u32,
    /// Each pod's uid and revision.
    pub pods: Vec<(u64, u32)>,
}

impl Deployment {
    pub fn new(name: String, limits: Value) -> Self {
        Self { name, limits, replicas: 0, revision: 0, pods: Vec::new() }
    }

    pub fn roll_out(&mut self) {
        self.revision += 1;
    }

    /// How many replicas its strategy allows to be missing just now.
    pub fn allowed_unavailable(&self) -> usize {
        if self.pods.iter().any(|(_, revision)| *revision != self.revision) {
            self.replicas / 4
        } else {
            0
        }
    }

    pub fn ready(&self, cluster: &Cluster<'_>) -> usize {
        self.pods.iter().filter(|(uid, _)| cluster.is_alive(*uid) && cluster.is_ready(*uid)).count()
    }

    pub fn template(&self) -> Value {
        let hash = format!("r{}", self.revision);
        let owner = json!({"kind": "ReplicaSet", "name": format!("{}-{hash}", self.name), "uid": hash, "controller": true});
        json!({
            "metadata": {"namespace": "serving", "labels": {"app": self.name, "pod-template-hash": hash}, "ownerReferences": [owner]},
            "spec": {"priority": 1000, "containers": [{"name": "main", "resources": {"limits": self.limits}}]},
        })
    }

    pub fn reconcile(&mut self, cluster: &mut Cluster<'_>) -> Outcome {
        self.pods.retain(|(uid, _)| cluster.is_alive(*uid));
        let new = self.pods.iter().filter(|(_, revision)| *revision == self.revision).count();
        let room = (self.replicas + self.replicas.div_ceil(4)).saturating_sub(self.pods.len());
        for _ in 0..self.replicas.saturating_sub(new).min(room) {
            self.pods.push((cluster.create(self.template())?, self.revision));
        }
        if new > self.replicas {
            let surplus =
                self.in_order_of_deletion(cluster, true).into_iter().take(new - self.replicas);
            surplus.into_iter().try_for_each(|uid| cluster.delete(uid))?;
        }
        if new < self.pods.len() {
            for uid in self.in_order_of_deletion(cluster, false) {
                if !cluster.is_ready(uid)
                    || self.ready(cluster) > self.replicas - self.allowed_unavailable()
                {
                    cluster.delete(uid)?;
                }
            }
        }
        Ok(())
    }

    /// The ReplicaSet controller's order: unbound, not ready, cheap, beside many others, young.
    fn in_order_of_deletion(&self, cluster: &Cluster<'_>, is_new: bool) -> Vec<u64> {
        let chosen =
            self.pods.iter().filter(|(_, revision)| (*revision == self.revision) == is_new);
        let mut uids = Vec::from_iter(chosen.map(|(uid, _)| *uid));
        uids.sort_by_cached_key(|uid| {
            let node = cluster.node_of(*uid);
            let beside =
                self.pods.iter().filter(|(other, _)| cluster.node_of(*other) == node).count();
            (
                node.is_some(),
                cluster.is_ready(*uid),
                cluster.pods[uid].deletion_cost,
                Reverse((beside, *uid)),
            )
        });
        uids
    }
}
