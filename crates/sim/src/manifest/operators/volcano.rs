//! Volcano's Job.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use stowage_api::keys;
use stowage_api::objects::Unreadable;
use stowage_core::model::ObjectKey;

use super::{Expansion, list, number, text};
use crate::pod_set::Stage;

const TASK: &str = "volcano.sh/task-spec";
const PARTITION: &str = "volcano.sh/partition-id";

pub(super) fn expand(job: &mut Expansion<'_>) -> Result<(), Unreadable> {
    job.name_label = "volcano.sh/job-name";
    let spec = &job.object["spec"];
    let (mut roles, mut subgroups, mut all) = (Map::new(), Vec::new(), 0u32);
    for task in list(spec, "tasks") {
        let (name, replicas) = (text(task, "name"), number(task, "replicas", 0)?);
        let partitions = &task["partitionPolicy"];
        let size = number(partitions, "partitionSize", 0)?;
        let fewest_partitions = number(partitions, "minPartitions", 0)?;
        let in_partitions = Some(size.saturating_mul(fewest_partitions)).filter(|pods| *pods > 0);
        roles.insert(
            name.to_owned(),
            number(task, "minAvailable", in_partitions.unwrap_or(replicas))?.into(),
        );
        all = all.saturating_add(number(task, "minAvailable", replicas)?);
        if size > 0 {
            subgroups.push(json!({
                "name": name, "subGroupSize": size, "minSubGroups": fewest_partitions,
                "labelSelector": {"matchLabels": {TASK: name}}, "matchLabelKeys": [PARTITION],
                "networkTopology": partitions["networkTopology"],
            }));
        }
        add_task(job, task, (replicas, size))?;
    }
    let minimum = Some(number(spec, "minAvailable", 0)?).filter(|pods| *pods > 0).unwrap_or(all);
    let group = json!({
        "minMember": minimum, "minTaskMember": roles, "subGroupPolicy": subgroups, "queue": spec["queue"],
        "priorityClassName": spec["priorityClassName"], "networkTopology": spec["networkTopology"],
    });
    job.add_group(job.meta.name.to_string(), group)
}

/// With a partition size, each partition is a set of its own.
fn add_task(
    job: &mut Expansion<'_>,
    task: &Value,
    (replicas, size): (u32, u32),
) -> Result<(), Unreadable> {
    let (meta, spec) = (job.meta.clone(), &job.object["spec"]);
    let name_of = |task: &str| format!("{}-{task}", meta.name);
    let earlier = list(&task["dependsOn"], "name").iter().filter_map(Value::as_str);
    let after = Arc::from_iter(
        earlier
            .map(|task| (ObjectKey::new(meta.namespace.0.clone(), name_of(task)), Stage::Running)),
    );
    let step = if size > 0 { size } else { replicas.max(1) };
    for first in (0..replicas).step_by(step as usize) {
        let (name, partition) = (text(task, "name"), (first / step).to_string());
        let labels = [(TASK, name), (PARTITION, &*partition)];
        let pods = (&task["template"], step.min(replicas - first));
        let set = job.add(name_of(name), pods, &labels[..if size > 0 { 2 } else { 1 }])?;
        (set.index_label, set.first_index, set.after) =
            (Some("volcano.sh/task-index"), first, after.clone());
        let pod = &mut set.workload.spec.template;
        if pod.spec.scheduler_name.is_empty() {
            pod.spec.scheduler_name =
                spec["schedulerName"].as_str().unwrap_or(keys::VOLCANO_SCHEDULER).into();
        }
        if let Some(value) = meta.annotations.get("volcano.sh/preemptable") {
            pod.metadata.annotations.fill_in("volcano.sh/preemptable", value);
        }
    }
    Ok(())
}
