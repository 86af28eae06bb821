//! The pods that a workload makes from one template.

use std::sync::Arc;

use stowage_api::objects::{
    ClaimSource, Condition, Meta, OwnerReference, Pod, PodVolume, Workload,
};
use stowage_api::translate::{self, selector};
use stowage_core::model::ObjectKey;

/// How far a pod has come.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Stage {
    Running,
    Finished,
}

#[derive(Default)]
pub(crate) struct PodSet {
    /// For a workload of an operator, this has only a name, a template and a number of replicas.
    pub workload: Box<Workload>,
    pub owner: OwnerReference,
    /// For a workload of an operator: the label that has its name on all its pods.
    pub name_label: Option<&'static str>,
    /// The label that has a pod's index.
    pub index_label: Option<&'static str>,
    pub first_index: u32,
    /// Its pods are created only once those of the sets with these names have come so far.
    pub after: Arc<[(ObjectKey, Stage)]>,
}

impl PodSet {
    pub fn is_daemon_set(&self) -> bool {
        &*self.owner.kind == "DaemonSet"
    }

    /// How many pods it wants at once, and how many of a Job's must yet succeed, if so many of its pods have.
    pub fn wanted(&self, succeeded: u32) -> (u32, u32) {
        let Workload { spec, status, .. } = &*self.workload;
        let ended = |own: &Condition| {
            matches!(&*own.r#type, "Complete" | "Failed") && &*own.status == "True"
        };
        let (at_once, succeeded) = (spec.replicas.unwrap_or(1), succeeded.max(status.succeeded));
        let is_job = &*self.workload.kind == "Job";
        let to_succeed = match spec.completions {
            _ if spec.suspend || status.conditions.iter().any(ended) => 0,
            Some(completions) => completions.saturating_sub(succeeded),
            // A Job without a number of completions creates no pod after the first success.
            None if is_job && succeeded > 0 => 0,
            None if is_job || self.name_label.is_some() => at_once.saturating_sub(succeeded),
            None => at_once,
        };
        (at_once.min(to_succeed), to_succeed)
    }

    /// Whether the pod belongs to this set's workload, itself or through a ReplicaSet.
    pub fn shares_workload_with(&self, pod: &Meta) -> bool {
        let (workload, name) = (&self.workload, &*self.owner.name);
        if let Some(label) = self.name_label {
            return pod.labels.get(label) == Some(name);
        }
        pod.controller().is_some_and(|owner| match &*workload.kind {
            "Deployment" => {
                let made_by_it = owner.name.rsplit_once('-').is_some_and(|(stem, _)| stem == name);
                let own = workload.spec.selector.as_ref();
                let selected =
                    || own.is_none() || selector::labels(own).matches(&pod.labels.to_labels());
                (made_by_it || *owner.name == *name) && selected()
            }
            kind => *owner.kind == *kind && *owner.name == *name,
        })
    }

    /// Whether a pod of its workload is of this set, and not of another.
    pub fn includes(&self, pod: &Meta) -> bool {
        let mut labels = self.workload.spec.template.metadata.labels.iter();
        self.name_label.is_none() || labels.all(|(key, value)| pod.labels.get(key) == Some(value))
    }

    /// A pod that ends its name with `number`. One that replaces another has that one's `index`.
    pub fn pod(&self, number: u32, index: u32) -> Box<Pod> {
        let Workload { kind, metadata, spec, .. } = &*self.workload;
        let mut pod = Box::new(spec.template.clone());
        pod.metadata.namespace = metadata.namespace.clone();
        pod.metadata.name = format!("{}-{number}", metadata.name.trim_end_matches('-')).into();
        pod.metadata.owner_references = vec![self.owner.clone()];
        if &**kind == "Job" {
            for label in ["job-name", "batch.kubernetes.io/job-name"] {
                pod.metadata.labels.insert(label, metadata.name.clone());
            }
        }
        // Only a gang reads the index, and pods that are equal without it are quicker to place.
        if let Some(label) = self.index_label.filter(|_| translate::gang_of(&pod).is_some()) {
            pod.metadata.labels.insert(label, index.to_string());
        }
        for template in &spec.volume_claim_templates {
            let claim_name = format!("{}-{}", template.metadata.name, pod.metadata.name).into();
            let persistent_volume_claim = Some(ClaimSource { claim_name });
            pod.spec.volumes.push(PodVolume { persistent_volume_claim, ..PodVolume::default() });
        }
        pod
    }
}
