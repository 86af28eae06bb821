//! Real Jobs and CRDs, for the tests of gangs, quota and preemption.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use stowage_lab::*;
use stowage_skip::optional_reference_data;

use crate::cluster::*;

/// The API group of Koordinator and of the older scheduler plugins.
pub const SIGS: &str = "scheduling.sigs.k8s.io";
/// The API group of the current scheduler plugins.
pub const X_K8S: &str = "scheduling.x-k8s.io";

/// The definition of a custom resource.
pub struct Crd {
    file: PathBuf,
    group: &'static str,
    plural: &'static str,
}

impl Crd {
    /// The definition that Stowage ships.
    pub fn ours(group: &'static str, plural: &'static str) -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/crds");
        Self { file: folder.join(format!("{plural}.{group}.yaml")), group, plural }
    }

    /// Ours and then, if the reference data is at hand, the one that its makers publish.
    pub fn ours_and_upstream(group: &'static str, plural: &'static str) -> Vec<Self> {
        let file = optional_reference_data(&format!("koordinator/crds/{group}_{plural}.yaml"));
        let upstream = file.map(|file| Self { file, group, plural });
        [Self::ours(group, plural)].into_iter().chain(upstream).collect()
    }

    pub fn install(&self, cluster: &Cluster) {
        cluster.plane.kubectl(&["create", "--validate=false", "-f", self.file.to_str().unwrap()]);
        let path = format!("/apis/{}/v1alpha1/{}", self.group, self.plural);
        eventually("the CRD is served", || cluster.api.try_get(&path).is_ok());
    }

    pub fn path(&self, namespace: &str, name: &str) -> String {
        format!("/apis/{}/v1alpha1/namespaces/{namespace}/{}/{name}", self.group, self.plural)
    }
}

/// A Job of `size` pods like `pod`, whose name and namespace it takes. It replaces evicted pods.
pub fn job(size: usize, pod: PodBuilder) -> Value {
    let pod = Value::from(pod);
    let metadata = &pod["metadata"];
    json!({
        "apiVersion": "batch/v1", "kind": "Job",
        "metadata": {"name": pod.name(), "namespace": pod.namespace()},
        "spec": {
            "parallelism": size, "completions": size,
            // Counted by index, the pause before a replacement does not grow with each eviction.
            "completionMode": "Indexed", "backoffLimitPerIndex": 10,
            "template": {
                "metadata": {"labels": metadata["labels"], "annotations": metadata["annotations"]},
                "spec": pod["spec"],
            },
        },
    })
}

pub fn job_controller(cluster: &Cluster) -> Process {
    cluster.plane.controller_manager(&["job-controller"])
}

pub fn pods_of_job(cluster: &Cluster, job: &str) -> Vec<Value> {
    cluster.api.list(&format!("/api/v1/pods?labelSelector=job-name%3D{job}"))
}

/// Waits until exactly so many of a Job's pods run, and so many say why they wait.
#[track_caller]
pub fn await_job(cluster: &Cluster, job: &str, running: usize, waiting: usize) {
    eventually(&format!("{running} pods of {job} run and {waiting} wait"), || {
        counts(&pods_of_job(cluster, job)) == (running, waiting)
    });
}
