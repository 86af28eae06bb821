//! Which gang a pod belongs to, and what it says about that gang and its own part in it.

use stowage_core::model::{GangSpec, MatchPolicy, Membership, ObjectKey};

use super::{annotation, from_annotations, invalid, key_of_owner, topology, whole_number};
use crate::objects::{Meta, ObjectKind, OwnerKind, Pod};
use crate::translate::{Context, kai};
use crate::{keys, limits};

const MINIMUM: &str = "gang.scheduling.koordinator.sh/min-available";
const OLD_MINIMUM: &str = "pod-group.scheduling.sigs.k8s.io/min-available";
const KUEUE_GROUP: &str = "kueue.x-k8s.io/pod-group-name";
const KUEUE_GROUP_SIZE: &str = "kueue.x-k8s.io/pod-group-total-count";
/// Kueue sets this where a controller creates the group's pods one after another.
const KUEUE_FAST_ADMISSION: &str = "kueue.x-k8s.io/pod-group-fast-admission";
const KUEUE_POD_SET_GROUP: &str = "kueue.x-k8s.io/podset-group-name";
const KUEUE_WORKLOAD: &str = "kueue.x-k8s.io/workload";
pub(crate) const LWS_NAME: &str = "leaderworkerset.sigs.k8s.io/name";
pub(crate) const LWS_REPLICA: &str = "leaderworkerset.sigs.k8s.io/group-index";
const LWS_SIZE: &str = "leaderworkerset.sigs.k8s.io/size";
const LWS_EXCLUSIVE: &str = "leaderworkerset.sigs.k8s.io/exclusive-topology";
const JOBSET_NAME: &str = "jobset.sigs.k8s.io/jobset-name";
const JOBSET_EXCLUSIVE: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";
pub(super) const JOBSET_ROLE: &str = "jobset.sigs.k8s.io/replicatedjob-name";
pub(super) const JOBSET_INDEX: &str = "jobset.sigs.k8s.io/job-index";
pub(super) const RAY_GROUP: &str = "ray.io/group";
const KUBEFLOW_OPERATOR: &str = "training.kubeflow.org/operator-name";
const VOLCANO_ROLE: &str = "volcano.sh/task-spec";
pub(super) const MPI_DELAY: &str = "launcherCreationPolicy: WaitForWorkersReady";

const ROLE_LABELS: [&str; 5] = [
    VOLCANO_ROLE,
    RAY_GROUP,
    JOBSET_ROLE,
    "training.kubeflow.org/replica-type",
    "training.kubeflow.org/job-role",
];
/// Labels or annotations with a pod's rank within its job.
const RANKS: [&str; 8] = [
    "gang.scheduling.koordinator.sh/network-topology-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "kueue.x-k8s.io/pod-group-pod-index",
    "volcano.sh/task-index",
    "training.kubeflow.org/replica-index",
    "ray.io/replica-host-index",
    "batch.kubernetes.io/job-completion-index",
    "apps.kubernetes.io/pod-index",
];
/// Labels with the number of a pod's job within its gang.
const JOB_NUMBERS: [&str; 2] = [JOBSET_INDEX, "ray.io/worker-group-replica-index"];

/// What shows that a pod is in a gang, strongest first.
enum Source<'a> {
    /// It names its gang.
    Named(&'a str),
    LeaderWorkerSet {
        name: &'a str,
        replica: &'a str,
    },
    KueueGroup(&'a str),
    /// Kueue has admitted it as part of this Workload.
    KueueWorkload(&'a str),
    /// Its scheduler's name stands for a peer that would look at this workload.
    Owner(OwnerKind, &'a str),
    /// Its gang has no object, and only shares settings among the pods of this controller.
    Controller {
        kind: &'a str,
        name: &'a str,
    },
}

/// What a pod says about its gang.
#[derive(Default)]
pub(in crate::translate) struct Member {
    pub gang: Option<ObjectKey>,
    pub spec: Option<Box<GangSpec>>,
    pub membership: Option<Box<Membership>>,
    /// Why something that it says cannot be read.
    pub problem: Option<String>,
}

/// The gang that a pod belongs to. A name that is too long counts as none.
pub fn gang_of(pod: &Pod) -> Option<ObjectKey> {
    Some(source_of(pod)?.key(&pod.metadata))
}

pub(in crate::translate) fn read_member(pod: &Pod, context: Context) -> Member {
    let Some(source) = source_of(pod) else { return Member::default() };
    let membership = membership(pod, &source);
    Member {
        gang: Some(source.key(&pod.metadata)),
        spec: spec(&pod.metadata, &source, context)
            .map(|spec| Box::new(spec.unwrap_or_else(invalid))),
        problem: membership.as_ref().err().cloned(),
        membership: membership.ok().filter(|own| *own != Membership::default()).map(Box::new),
    }
}

pub(super) fn name_in(Meta { labels, annotations, .. }: &Meta) -> Option<&str> {
    let names = [
        labels.get("pod-group.scheduling.sigs.k8s.io"),
        labels.get("pod-group.scheduling.sigs.k8s.io/name"),
        annotations.get("gang.scheduling.koordinator.sh/name"),
        labels.get("scheduling.x-k8s.io/pod-group"),
        annotations.get("scheduling.k8s.io/group-name"),
        annotations.get("scheduling.volcano.sh/group-name"),
        annotations.get("pod-group-name"),
    ];
    names.into_iter().flatten().find(|name| !name.is_empty())
}

fn source_of(pod: &Pod) -> Option<Source<'_>> {
    let meta = &pod.metadata;
    let is_name = |name: &&str| (1..=limits::GANG_NAME.most).contains(&name.len());
    let own_field = pod.spec.scheduling_group.as_ref().map(|group| &*group.pod_group_name);
    if let Some(name) = name_in(meta).or(own_field) {
        return Some(name).filter(is_name).map(Source::Named);
    }
    let label = |key| meta.labels.get(key).filter(is_name);
    if let (Some(name), Some(replica)) = (label(LWS_NAME), label(LWS_REPLICA)) {
        return Some(Source::LeaderWorkerSet { name, replica });
    }
    if let Some(name) = label(KUEUE_GROUP).or_else(|| annotation(meta, KUEUE_GROUP).filter(is_name))
    {
        return (annotation(meta, KUEUE_FAST_ADMISSION) != Some("true"))
            .then_some(Source::KueueGroup(name));
    }
    if let Some(name) = annotation(meta, KUEUE_WORKLOAD).filter(is_name) {
        return Some(Source::KueueWorkload(name));
    }
    let is_for_kai = *pod.spec.scheduler_name == *keys::KAI_SCHEDULER;
    if is_for_kai || *pod.spec.scheduler_name == *keys::VOLCANO_SCHEDULER {
        match owner_of(meta).filter(|(kind, _)| is_for_kai || kind.is_built_in()) {
            Some((kind, name)) => return Some(Source::Owner(kind, name)),
            None if is_for_kai => {
                return Some(Source::Controller { kind: "pod", name: &meta.name });
            }
            None => {}
        }
    }
    let controller = meta.controller()?;
    let mut wishes = [topology::of_gang, topology::kueue, topology::kai].into_iter();
    let states_topology =
        wishes.any(|read| read(meta).map_or(true, |own| own != Default::default()));
    states_topology.then(|| Source::Controller { kind: &controller.kind, name: &controller.name })
}

/// The topmost workload above the pod that is of a kind which we read.
fn owner_of(meta: &Meta) -> Option<(OwnerKind, &str)> {
    let controller = meta.controller()?;
    let label = |key| meta.labels.get(key);
    if let Some(name) = label(JOBSET_NAME) {
        return Some((OwnerKind::JobSet, name));
    }
    if label(KUBEFLOW_OPERATOR) == Some("mpi-operator") {
        return Some((OwnerKind::MpiJob, label("training.kubeflow.org/job-name")?));
    }
    if &*controller.kind == "ReplicaSet" {
        let name = controller.name.strip_suffix(label("pod-template-hash")?)?.strip_suffix('-')?;
        return Some((OwnerKind::Deployment, name));
    }
    ObjectKind::ALL.into_iter().find_map(|kind| {
        let (ObjectKind::Owner(own), (version, name, _)) = (kind, kind.names()) else {
            return None;
        };
        let is_own_api = controller.api_version.is_empty() || *controller.api_version == *version;
        (is_own_api && *controller.kind == *name).then_some((own, &*controller.name))
    })
}

impl Source<'_> {
    fn key(&self, meta: &Meta) -> ObjectKey {
        let namespace = &meta.namespace.0;
        match *self {
            Self::Named(name) | Self::KueueGroup(name) => ObjectKey::new(namespace.clone(), name),
            Self::LeaderWorkerSet { name, replica } => {
                key_of_owner(OwnerKind::LeaderWorkerSet, namespace, &format!("{name}/{replica}"))
            }
            Self::KueueWorkload(name) => key_of_owner(OwnerKind::KueueWorkload, namespace, name),
            Self::Owner(kind, name) => key_of_owner(kind, namespace, name),
            Self::Controller { kind, name } => {
                ObjectKey::new(namespace.clone(), format!("{}/{name}", kind.to_ascii_lowercase()))
            }
        }
    }
}

/// The settings of a gang for as long as it has no object of its own.
fn spec(meta: &Meta, source: &Source<'_>, context: Context) -> Option<Result<GangSpec, String>> {
    let sized = |text: &str| from_annotations(meta, whole_number(text, "its minimum")?);
    let without_minimum = || Ok(GangSpec { is_from_workload: true, ..GangSpec::default() });
    match source {
        Source::Named(_) => {
            meta.labels.get(OLD_MINIMUM).or(meta.annotations.get(MINIMUM)).map(sized)
        }
        Source::KueueGroup(_) => annotation(meta, KUEUE_GROUP_SIZE).map(sized),
        Source::LeaderWorkerSet { .. } => {
            Some(sized(annotation(meta, LWS_SIZE).unwrap_or("1")).map(|spec| GangSpec {
                policy: MatchPolicy::WaitingAndRunning,
                leader_starts_first: annotation(meta, LWS_EXCLUSIVE).is_some(),
                ..spec
            }))
        }
        // The workload's watch may be behind that of the pods, so our own pods wait for it.
        Source::Owner(..) if context.ours && !context.offline => None,
        Source::Owner(..) | Source::KueueWorkload(_) | Source::Controller { .. } => {
            Some(without_minimum())
        }
    }
}

fn membership(pod: &Pod, source: &Source<'_>) -> Result<Membership, String> {
    let meta = &pod.metadata;
    super::check_limits(meta)?;
    let number = |key: &&str| meta.labels.get(key).or(meta.annotations.get(key))?.parse().ok();
    let role =
        meta.annotations.get(VOLCANO_ROLE).filter(|role| role.len() <= limits::GANG_NAME.most);
    let role = role.or_else(|| ROLE_LABELS.iter().find_map(|key| meta.labels.get(key)));
    let job = JOB_NUMBERS.iter().find_map(number).unwrap_or(0);

    // Where Kueue has admitted the pod, it has chosen the domains and put them into node selectors.
    let is_admitted = meta.annotations.get(KUEUE_WORKLOAD).is_some();
    let kueue = if is_admitted { Default::default() } else { topology::kueue(meta)? };
    let of_template = topology::strongest([kueue, topology::kai(meta)?]);
    let is_joined = annotation(meta, KUEUE_POD_SET_GROUP).is_some();
    let wishes = [topology::of_gang(meta)?, of_template.clone(), topology::volcano(meta)?];
    let (topology, segments) = topology::strongest(wishes);
    let mut membership = Membership {
        role: role.map(Into::into),
        rank: RANKS.iter().find_map(number).map(|rank| (job, rank)),
        topology_is_for_role: topology == of_template.0 && topology.is_stated() && !is_joined,
        topology,
        segments,
        delays_members: delaying_setting(meta).map(Into::into),
        ..Membership::default()
    };
    if let Source::LeaderWorkerSet { name, .. } = source {
        membership.replica_of =
            Some(key_of_owner(OwnerKind::LeaderWorkerSet, &meta.namespace.0, name));
    }
    if *pod.spec.scheduler_name == *keys::KAI_SCHEDULER {
        let is_service = matches!(source, Source::Owner(OwnerKind::Deployment, _));
        kai::add_defaults(pod, is_service, &mut membership);
    }
    Ok(membership)
}

/// The setting by which the pod's workload holds back, or could hold back, its other pods.
fn delaying_setting(meta: &Meta) -> Option<&'static str> {
    let exclusive = [LWS_EXCLUSIVE, JOBSET_EXCLUSIVE];
    let is_mpi = meta.labels.get(KUBEFLOW_OPERATOR) == Some("mpi-operator");
    let is_ordered = meta.labels.get("statefulset.kubernetes.io/pod-name").is_some();
    (exclusive.into_iter().find(|key| annotation(meta, key).is_some()))
        .or(is_mpi.then_some(MPI_DELAY))
        .or(meta.labels.get("volcano.sh/job-name").map(|_| "dependsOn"))
        .or(meta.labels.get(JOBSET_NAME).map(|_| "dependsOn or startupPolicyOrder: InOrder"))
        .or(meta.labels.get(LWS_NAME).map(|_| "startupPolicy: LeaderReady"))
        .or(is_ordered.then_some("podManagementPolicy: OrderedReady"))
}
