//! JobSet.

use std::sync::Arc;

use stowage_api::objects::Unreadable;
use stowage_core::model::ObjectKey;

use super::{Expansion, list, number, refuse_annotation, text};
use crate::pod_set::Stage;

pub(super) const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";
const ROLE: &str = "jobset.sigs.k8s.io/replicatedjob-name";

pub(super) fn expand(set: &mut Expansion<'_>) -> Result<(), Unreadable> {
    set.name_label = "jobset.sigs.k8s.io/jobset-name";
    refuse_annotation(&set.meta, "alpha.jobset.sigs.k8s.io/exclusive-topology")?;
    let spec = &set.object["spec"];
    let is_in_order = spec["startupPolicy"]["startupPolicyOrder"] == "InOrder";
    let mut previous = None;
    for job in list(spec, "replicatedJobs") {
        let earlier = list(job, "dependsOn").iter().map(|other| {
            (
                text(other, "name"),
                if other["status"] == "Complete" { Stage::Finished } else { Stage::Running },
            )
        });
        let earlier =
            earlier.chain(previous.filter(|_| is_in_order).map(|name| (name, Stage::Running)));
        let after: Arc<[_]> = earlier
            .flat_map(|(role, stage)| sets_of(set, role).map(move |key| (key, stage)))
            .collect();
        let (role, own) = (text(job, "name"), &job["template"]["spec"]);
        let pods = number(own, "parallelism", 1)?.min(number(own, "completions", u32::MAX)?);
        for index in 0..number(job, "replicas", 1)? {
            let index = index.to_string();
            let labels = [(ROLE, role), ("jobset.sigs.k8s.io/job-index", &index)];
            let added = set.add(
                format!("{}-{role}-{index}", set.meta.name),
                (&own["template"], pods),
                &labels,
            )?;
            (added.index_label, added.after) = (Some(COMPLETION_INDEX), after.clone());
        }
        previous = Some(role);
    }
    Ok(())
}

fn sets_of<'a>(set: &'a Expansion<'_>, role: &'a str) -> impl Iterator<Item = ObjectKey> {
    let workloads = set.sets.iter().map(|own| &own.workload);
    let of_role =
        workloads.filter(move |own| own.spec.template.metadata.labels.get(ROLE) == Some(role));
    of_role.map(|own| own.metadata.key())
}
