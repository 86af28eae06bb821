//! The gang that a workload stands for, where no controller writes a PodGroup for it.

use stowage_core::model::{
    GangSpec, Labels, MatchPolicy, MemberSettings, Name, ObjectKey, Selector, Subgroup,
};

use super::member::{JOBSET_INDEX, JOBSET_ROLE, RAY_GROUP};
use super::{annotation, from_annotations, invalid, topology, whole_number};
use crate::objects::{Meta, ObjectKind, Owner, OwnerKind, OwnerSpec, RayGroup, ReplicatedJob};
use crate::translate::kai;
use crate::{keys, limits};

const VOLCANO_MINIMUM: &str = "scheduling.volcano.sh/group-min-member";
const KAI_MINIMUM: &str = "kai.scheduler/batch-min-member";
/// The kinds that create all their pods at once. Another kind may wait for its first pods to run.
const CREATE_ALL_PODS: [&str; 6] =
    ["PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob", "RayCluster"];

pub(in crate::translate) fn key_of_owner(
    kind: OwnerKind,
    namespace: &Name,
    name: &str,
) -> ObjectKey {
    let kind = ObjectKind::Owner(kind).names().1.to_ascii_lowercase();
    ObjectKey::new(namespace.clone(), format!("{kind}/{name}"))
}

pub(in crate::translate) fn from_owner(kind: OwnerKind, owner: &Owner) -> GangSpec {
    let (meta, own) = (&owner.metadata, &owner.spec);
    let templates = [&own.template, &own.leader_worker_template.worker_template];
    // Pods of the other kinds join their workload's gang only under KAI's name.
    let is_for_kai = match kind {
        OwnerKind::KueueWorkload => false,
        kind if kind.is_built_in() || kind == OwnerKind::LeaderWorkerSet => {
            templates.iter().any(|own| *own.spec.scheduler_name == *keys::KAI_SCHEDULER)
                || kai::is_mentioned_in(meta)
        }
        _ => true,
    };
    let spec = from_annotations(meta, 0).and_then(|mut spec| {
        read_members(kind, owner, &mut spec)?;
        if is_for_kai {
            let wishes = [(spec.topology, spec.segments), topology::kai(meta)?];
            (spec.topology, spec.segments) = topology::strongest(wishes);
        }
        Ok(spec)
    });
    let for_members = if is_for_kai { kai::settings(meta) } else { MemberSettings::default() };
    GangSpec { for_members, is_from_workload: true, ..spec.unwrap_or_else(invalid) }
}

fn read_members(kind: OwnerKind, owner: &Owner, spec: &mut GangSpec) -> Result<(), String> {
    let (meta, own) = (&owner.metadata, &owner.spec);
    match kind {
        OwnerKind::Deployment | OwnerKind::StatefulSet | OwnerKind::Job => {
            spec.minimum =
                number(meta, KAI_MINIMUM)?.or(number(meta, VOLCANO_MINIMUM)?).unwrap_or(0);
        }
        OwnerKind::LeaderWorkerSet => {
            spec.policy = MatchPolicy::WaitingAndRunning;
            spec.leader_starts_first = own.startup_policy == "LeaderReady";
        }
        OwnerKind::RayCluster => read_ray_cluster(own, spec)?,
        OwnerKind::JobSet => read_job_set(owner, spec)?,
        OwnerKind::KueueWorkload => spec.minimum = admitted_pods(owner),
        OwnerKind::PyTorchJob
        | OwnerKind::TfJob
        | OwnerKind::XgBoostJob
        | OwnerKind::PaddleJob
        | OwnerKind::JaxJob
        | OwnerKind::MpiJobV1
        | OwnerKind::MpiJob => read_kubeflow_job(own, spec),
    }
    Ok(())
}

fn number(meta: &Meta, key: &str) -> Result<Option<u32>, String> {
    annotation(meta, key).map(|text| whole_number(text, key)).transpose()
}

fn sum(counts: impl IntoIterator<Item = u32>) -> u32 {
    counts.into_iter().fold(0, u32::saturating_add)
}

fn read_kubeflow_job(own: &OwnerSpec, spec: &mut GangSpec) {
    let launcher_comes_later = &*own.launcher_creation_policy == "WaitForWorkersReady";
    let at_first = sum(own.replica_specs.iter().map(|(role, replicas)| match &**role {
        "Launcher" if launcher_comes_later => 0,
        "Worker" => own.elastic_policy.min_replicas.or(replicas.replicas).unwrap_or(1),
        _ => replicas.replicas.unwrap_or(1),
    }));
    spec.minimum = own.run_policy.scheduling_policy.min_available.unwrap_or(at_first);
    spec.delays_members = launcher_comes_later.then(|| super::member::MPI_DELAY.into());
}

fn read_ray_cluster(own: &OwnerSpec, spec: &mut GangSpec) -> Result<(), String> {
    limits::SUBGROUPS.check(own.worker_group_specs.len())?;
    let pods = |group: &RayGroup| {
        let replicas = Some(group.min_replicas).filter(|it| *it > 0).or(group.replicas);
        let replicas = replicas.filter(|_| !group.suspend).unwrap_or(0);
        replicas.saturating_mul(group.num_of_hosts.unwrap_or(1))
    };
    let workers = own.worker_group_specs.iter().map(|it| (it.group_name.0.clone(), pods(it), it));
    for (name, minimum, group) in
        [("headgroup".into(), 1, &own.head_group_spec)].into_iter().chain(workers)
    {
        let (topology, _) = topology::kai(&group.template.metadata)?;
        if topology.is_stated() {
            let selector = Some(with_label(RAY_GROUP, &name));
            spec.subgroups.push(Subgroup {
                name,
                selector,
                minimum,
                topology,
                ..Subgroup::default()
            });
        } else {
            spec.roles.push((name, minimum));
        }
        spec.minimum = spec.minimum.saturating_add(minimum);
    }
    Ok(())
}

/// Each Job starts whole. Those that need not wait for another all start together.
fn read_job_set(owner: &Owner, spec: &mut GangSpec) -> Result<(), String> {
    let jobs = &owner.spec.replicated_jobs;
    limits::SUBGROUPS.check(jobs.len())?;
    let subgroup = |job: &ReplicatedJob| {
        let (meta, own) = (&job.template.metadata, &job.template.spec);
        let parallelism = own.parallelism.unwrap_or(1).min(own.completions.unwrap_or(u32::MAX));
        Ok(Subgroup {
            name: job.name.0.clone(),
            parent: None,
            selector: Some(with_label(JOBSET_ROLE, &job.name.0)),
            split_by: Some(vec![JOBSET_INDEX.into()]),
            minimum: number(meta, KAI_MINIMUM)?.unwrap_or(parallelism),
            minimum_subgroups: Some(job.replicas.unwrap_or(1)),
            topology: topology::kai(meta)?.0,
        })
    };
    spec.subgroups = jobs.iter().map(subgroup).collect::<Result<_, String>>()?;
    let is_in_order = owner.spec.startup_policy["startupPolicyOrder"] == "InOrder"
        || jobs.iter().any(|job| !job.depends_on.is_empty());
    spec.minimum_subgroups = number(&owner.metadata, KAI_MINIMUM)?.or(is_in_order.then_some(1));
    let pods = |own: &Subgroup| own.minimum.saturating_mul(own.minimum_subgroups.unwrap_or(1));
    spec.minimum =
        spec.minimum_subgroups.map_or_else(|| sum(spec.subgroups.iter().map(pods)), |_| 1);
    Ok(())
}

/// How many pods Kueue has admitted, if they are all created at once. One pod is no gang.
fn admitted_pods(Owner { metadata, status, .. }: &Owner) -> u32 {
    let sets = &status.admission.pod_set_assignments;
    let creates_all =
        |kind: &str| CREATE_ALL_PODS.contains(&kind) || (kind == "Job" && sets.len() == 1);
    let admitted = sum(sets.iter().map(|set| set.count));
    match admitted.saturating_sub(sum(status.reclaimable_pods.iter().map(|set| set.count))) {
        pods @ 2.. if metadata.controller().is_some_and(|job| creates_all(&job.kind)) => pods,
        _ => 0,
    }
}

fn with_label(key: &str, value: &Name) -> Selector {
    Selector::all_of(&Labels::from_iter([(key, value.clone())]))
}
