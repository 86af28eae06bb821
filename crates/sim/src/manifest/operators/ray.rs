//! KubeRay's RayCluster and RayJob.

use serde_json::{Value, json};
use stowage_api::objects::{ObjectKind, OwnerKind, Unreadable};

use super::{Expansion, list, number, text};
use crate::manifest::item::{Item, Kind};

const GROUP: &str = "ray.io/group";

pub(super) fn expand(cluster: &mut Expansion<'_>) -> Result<(), Unreadable> {
    cluster.name_label = "ray.io/cluster";
    let (spec, name) = (&cluster.object["spec"], cluster.meta.name.clone());
    let mut minimum = 0u32;
    if !spec["headGroupSpec"].is_null() {
        cluster.add(
            format!("{name}-head"),
            (&spec["headGroupSpec"]["template"], 1),
            &[(GROUP, "headgroup")],
        )?;
        minimum = 1;
    }
    for group in list(spec, "workerGroupSpecs").iter().filter(|group| group["suspend"] != true) {
        let (fewest, hosts) = (number(group, "minReplicas", 0)?, number(group, "numOfHosts", 1)?);
        let replicas =
            number(group, "replicas", 0)?.min(number(group, "maxReplicas", u32::MAX)?).max(fewest);
        let needed = if spec["enableInTreeAutoscaling"] == true { fewest } else { replicas };
        minimum = minimum.saturating_add(needed.saturating_mul(hosts));
        let (role, pods) =
            (text(group, "groupName"), (&group["template"], replicas.saturating_mul(hosts)));
        cluster.add(format!("{name}-{role}-worker"), pods, &[(GROUP, role)])?;
    }
    let label = |key| cluster.meta.labels.get(key);
    let (queue, class) = (label("volcano.sh/queue-name"), label("ray.io/priority-class-name"));
    let group = json!({"minMember": minimum, "queue": queue, "priorityClassName": class});
    cluster.add_group(format!("ray-{name}-pg"), group)
}

/// A RayJob stands for its cluster. The small pod that submits the job is left out.
pub(super) fn expand_job(job: &Value) -> Result<Vec<Item>, Unreadable> {
    let spec = &job["spec"]["rayClusterSpec"];
    let is_for_kueue = !job["metadata"]["labels"][super::KUEUE_QUEUE].is_null();
    let is_suspended = job["spec"]["suspend"] == true && !is_for_kueue;
    if spec.is_null() || is_suspended || !job["status"]["rayClusterName"].is_null() {
        return Ok(Vec::new());
    }
    let cluster = json!({"metadata": job["metadata"], "spec": spec});
    super::expand(Kind::Watched(ObjectKind::Owner(OwnerKind::RayCluster)), &cluster)
}
