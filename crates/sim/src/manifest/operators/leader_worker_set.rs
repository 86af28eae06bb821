//! LeaderWorkerSet.

use stowage_api::objects::Unreadable;
use stowage_core::model::ObjectKey;

use super::{Expansion, VOLCANO_QUEUE, number, refuse_annotation};
use crate::pod_set::Stage;

pub(super) fn expand(set: &mut Expansion<'_>) -> Result<(), Unreadable> {
    set.name_label = "leaderworkerset.sigs.k8s.io/name";
    refuse_annotation(&set.meta, "leaderworkerset.sigs.k8s.io/exclusive-topology")?;
    refuse_annotation(&set.meta, "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology")?;
    let (spec, meta) = (&set.object["spec"], set.meta.clone());
    let group = &spec["leaderWorkerTemplate"];
    let (size, workers) = (number(group, "size", 1)?.max(1), &group["workerTemplate"]);
    let leader = Some(&group["leaderTemplate"]).filter(|own| !own.is_null()).unwrap_or(workers);
    for replica in 0..number(spec, "replicas", 1)? {
        let (name, number) = (format!("{}-{replica}", meta.name), replica.to_string());
        for (first_index, pods) in [(0, (leader, 1)), (1, (workers, size - 1))] {
            let own = set.add(
                name.clone(),
                pods,
                &[("leaderworkerset.sigs.k8s.io/group-index", &number)],
            )?;
            (own.index_label, own.first_index) =
                (Some("leaderworkerset.sigs.k8s.io/worker-index"), first_index);
            let annotations = &mut own.workload.spec.template.metadata.annotations;
            annotations.insert("leaderworkerset.sigs.k8s.io/size", size.to_string());
            if let Some(queue) = meta.annotations.get(VOLCANO_QUEUE) {
                annotations.fill_in(VOLCANO_QUEUE, queue);
            }
            if first_index == 1 && spec["startupPolicy"] == "LeaderReady" {
                own.after =
                    [(ObjectKey::new(meta.namespace.0.clone(), &*name), Stage::Running)].into();
            }
        }
    }
    Ok(())
}
