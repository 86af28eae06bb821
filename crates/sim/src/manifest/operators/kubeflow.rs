//! Kubeflow's PyTorchJob, TFJob, MPIJob and their like.

use serde_json::json;
use stowage_api::objects::Unreadable;

use super::{Expansion, VOLCANO_QUEUE, number};
use crate::pod_set::Stage;

const ROLE: &str = "training.kubeflow.org/replica-type";

pub(super) fn expand(job: &mut Expansion<'_>) -> Result<(), Unreadable> {
    job.name_label = "training.kubeflow.org/job-name";
    let spec = &job.object["spec"];
    let is_mpi = job.kind.names().1 == "MPIJob";
    let operator = (
        "training.kubeflow.org/operator-name",
        if is_mpi { "mpi-operator" } else { "training-operator" },
    );
    let fields =
        spec.as_object().into_iter().flatten().filter(|(field, _)| field.ends_with("ReplicaSpecs"));
    for (role, own) in fields.filter_map(|(_, roles)| roles.as_object()).flatten() {
        let role = role.to_ascii_lowercase();
        let pods = (&own["template"], number(own, "replicas", 1)?);
        let set = job.add(format!("{}-{role}", job.meta.name), pods, &[(ROLE, &role), operator])?;
        set.index_label = Some("training.kubeflow.org/replica-index");
    }
    if spec["launcherCreationPolicy"] == "WaitForWorkersReady" {
        job.delay(Stage::Running, |set| {
            set.workload.spec.template.metadata.labels.get(ROLE) == Some("launcher")
        });
    }
    let policy = &spec["runPolicy"]["schedulingPolicy"];
    let minimum = number(policy, "minAvailable", job.pods())?;
    let queue = policy["queue"].as_str().or(job.meta.annotations.get(VOLCANO_QUEUE));
    let group =
        json!({"minMember": minimum, "queue": queue, "priorityClassName": policy["priorityClass"]});
    job.add_group(job.meta.name.to_string(), group)
}
