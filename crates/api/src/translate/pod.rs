//! Pods.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::time::Duration;

use jiff::Timestamp;
use stowage_core::Event;
use stowage_core::model::{
    self, Bound, BoundStatus, Controller, Exclusive, InterPod, Name, ObjectKey, PodScopes,
    PodState, Protection, Readiness, Resources, SchedulingAttributes, Selector, Shape, Toleration,
};
use stowage_core::reason::Blocker;

use super::{
    Context, Translator, cpus, dra, gang, images, inter_pod, kai, minimum_runtime, node, policy,
    queue, quota, reservation_object, resources, selector, storage, workload,
};
use crate::objects::{self, Pod};
use crate::protocol::{agent, reservation};
use crate::{keys, limits, peers};

/// A deletion timestamp is the end of the pod's grace period. A pod that is still there this much
/// later is held by a finalizer or a dead node, and may stay for days.
const STUCK_AFTER: Duration = Duration::from_secs(300);

/// Kubernetes' default.
const GRACE_PERIOD: i64 = 30;
/// The lower of the two priorities that Kubernetes keeps for its own components.
const SYSTEM_PRIORITY: i32 = 2_000_000_000;

const VOLCANO_PREEMPTABLE: &str = "volcano.sh/preemptable";
const NOT_REWRITTEN: &str = "it asks for part of a GPU in Volcano's or KAI's way, which Stowage's webhook \
    turns into an ordinary request, and it was created without the webhook: create it again";

/// Pod annotations that ask for a kind of placement that we lack, with its name.
const UNSUPPORTED: [(&str, &str); 4] = [
    ("scheduling.koordinator.sh/device-allocate-hint", "device allocation hints"),
    ("scheduling.koordinator.sh/device-joint-allocate", "joint allocation of devices"),
    ("scheduling.koordinator.sh/gpu-partition-spec", "GPU partition tables"),
    ("scheduling.koordinator.sh/network-topology-selector", "a place near other gangs"),
];

impl Translator {
    /// The event for a pod that exists. To the core, one that holds nothing and never will is gone.
    pub fn pod(&self, pod: &Pod, context: Context) -> Event {
        let unbound = pod.spec.node_name.is_empty();
        let rewritten = peers::rewritten(&self.profiles, pod);
        let (pod, problem) = match &rewritten {
            Ok(Cow::Owned(_)) if unbound && !context.offline => {
                (pod, Some(NOT_REWRITTEN.to_owned()))
            }
            Ok(rewritten) => (&**rewritten, None),
            Err(cause) => (pod, Some(cause.clone())),
        };
        let (meta, member) = (&pod.metadata, gang::read_member(pod, context));
        let mut own = model::Pod {
            uid: meta.uid.0.clone(),
            key: meta.key(),
            attributes: self.attributes(pod, member.gang),
            gang_spec: member.spec,
            membership: member.membership,
            workload: context.ours.then(|| workload::id(meta)).flatten(),
            controller: meta.controller().filter(|_| unbound).map(|own| Controller {
                kind: own.kind.0.clone(),
                name: own.name.0.clone(),
                uid: own.uid.0.clone(),
            }),
            created_at: meta.creation_timestamp.map(Timestamp::as_millisecond),
            ..model::Pod::default()
        };
        if &*pod.status.phase == "Succeeded" && own.attributes.gang.is_some() {
            own.state = PodState::Succeeded;
            return Event::Pod(Box::new(own));
        }
        if pod.is_terminal() || (unbound && (!context.ours || meta.deletion_timestamp.is_some())) {
            return Event::PodGone(own.uid);
        }
        if let Err(excess) = self.check_limits(pod) {
            own.inter_pod = InterPod { namespace: meta.namespace.0.clone(), ..InterPod::default() };
            own.state = match unbound {
                true => PodState::Blocked(Blocker::Invalid(excess.into())),
                false => PodState::Bound(self.bound_past_limits(pod, context, &mut own.shape)),
            };
            return Event::Pod(Box::new(own));
        }
        (own.inter_pod, own.mounts) =
            (inter_pod::inter_pod(pod, self.plans_moves), storage::mounts(pod));
        own.inter_pod.replica = workload::replica(pod, own.attributes.gang.as_ref()).map(Box::new);
        own.claims = dra::pod_claims(pod);
        own.state = match (unbound, problem.or(member.problem)) {
            (true, None) => {
                self.pending(pod, context, &mut own.shape).unwrap_or_else(PodState::Blocked)
            }
            // Whoever holds the pod back may still change it, as Kueue does.
            (true, Some(cause)) => {
                PodState::Blocked(gates(pod).unwrap_or(Blocker::Invalid(cause.into())))
            }
            (false, _) => PodState::Bound(self.bound(pod, context, &mut own.shape)),
        };
        Event::Pod(Box::new(own))
    }

    /// Fails if the pod asks more of the scheduler than any one pod may.
    pub fn check_limits(&self, pod: &Pod) -> Result<(), String> {
        limits::check_pod(pod)
            .and_then(|()| gang::check_limits(&pod.metadata))
            .and_then(|()| self.check_device_limits(pod))
            .map_err(|excess| format!("the pod is too complex to schedule: {excess}"))
    }

    /// Something else has bound such a pod. What it holds is counted, and its rules are not read.
    fn bound_past_limits(&self, pod: &Pod, context: Context, shape: &mut Shape) -> Bound {
        let mut plain = pod.clone();
        let spec = &mut plain.spec;
        (spec.affinity, spec.tolerations, spec.node_selector) = Default::default();
        Bound { replacement: None, ..self.bound(&plain, context, shape) }
    }

    fn attributes(&self, pod: &Pod, gang: Option<ObjectKey>) -> SchedulingAttributes {
        let (spec, meta) = (&pod.spec, &pod.metadata);
        let queue = queue::named_by(pod);
        let controller = meta.controller().filter(|_| gang.is_some());
        let priority = spec.priority.unwrap_or(0);
        let grace_period = spec.termination_grace_period_seconds.unwrap_or(GRACE_PERIOD);
        SchedulingAttributes {
            priority,
            never_preempts: &*spec.preemption_policy == "Never",
            // Any tenant may name a system priority class.
            is_system: priority >= SYSTEM_PRIORITY
                && self.system_namespaces.contains(&meta.namespace.0),
            protection: protection(pod),
            cooldown: minimum_runtime::of_pod(meta),
            quota: quota::named_by(meta).or(queue.quota),
            default_quota: queue.default_quota,
            gang,
            controller: controller.map(|owner| owner.uid.0.clone()),
            deadline: deadline(pod),
            restarts_always: matches!(&*spec.restart_policy, "" | "Always"),
            grace_period: Duration::from_secs(
                grace_period.clamp(0, u32::MAX.into()).unsigned_abs(),
            ),
            scopes: scopes(pod),
            images: images::of_pod(pod),
            reservation_affinity: reservation_object::affinity(meta).unwrap_or_default(),
            is_reservation_template: false,
        }
    }

    fn pending(&self, pod: &Pod, context: Context, shape: &mut Shape) -> Result<PodState, Blocker> {
        gates(pod).map_or(Ok(()), Err)?;
        shape.requests =
            resources::pod_requests(pod).map_err(|cause| Blocker::Invalid(cause.into()))?;
        shape.devices = self.demands(pod, &mut shape.requests, context)?;
        if let Some(feature) = unsupported_feature(pod) {
            return Err(Blocker::Unsupported(feature.into()));
        }
        reservation_object::affinity(&pod.metadata)
            .map_err(|cause| Blocker::Invalid(cause.into()))?;
        cpus::round_up_for_sidecars(pod, &mut shape.requests);
        shape.cpus = cpus::demand(&pod.metadata, &shape.requests)
            .map_err(|cause| Blocker::Invalid(cause.into()))?;
        shape.exclusives = exclusives(pod);
        read_reach(pod, shape);
        shape.node_features = node_features(pod);
        shape.node_selector.0.extend_from_slice(&self.pool.0);
        if let Some(affinity) = pod.spec.affinity.as_ref().map(|affinity| &affinity.node_affinity) {
            let wishes = affinity.preferred.iter();
            shape.preferred_nodes =
                wishes.map(|w| (w.weight.into(), selector::node_term(&w.preference))).collect();
        }
        let own_policy = pod.metadata.annotations.get(keys::NODE_POLICY).map(policy::node_policy);
        shape.node_policy = own_policy.and_then(Result::ok).unwrap_or(self.node_policy);
        let nominated = pod.status.nominated_node_name.filled();
        Ok(PodState::Pending { nominated, reserved: reservation::node_of(pod) })
    }

    /// What the replacement of a bound pod would ask for, if the pod may be moved.
    fn replacement(&self, pod: &Pod, context: Context) -> Option<Shape> {
        let is_movable = self.settings.consolidate && context.ours && workload::is_movable(pod);
        is_movable.then(|| self.shape_as_new(pod, context))?
    }

    /// What a bound pod would ask for if it were new. `None` if it could not be placed as it is written.
    pub fn shape_as_new(&self, pod: &Pod, context: Context) -> Option<Shape> {
        let (mut unbound, mut shape) = (pod.clone(), Shape::default());
        (unbound.spec.node_name, unbound.status) = Default::default();
        self.pending(&unbound, context, &mut shape).ok().map(|_| shape)
    }

    fn bound(&self, pod: &Pod, context: Context, shape: &mut Shape) -> Bound {
        // The API server has checked these; a file that fails here is warned about by its reader.
        shape.requests =
            resources::pod_requests(pod).unwrap_or_else(|_| Resources::from_iter([("pods", 1)]));
        shape.devices = self.demands(pod, &mut shape.requests, context).unwrap_or_default();
        cpus::round_up_for_sidecars(pod, &mut shape.requests);
        shape.cpus = cpus::demand(&pod.metadata, &shape.requests).unwrap_or_default();
        shape.exclusives = exclusives(pod);
        if !(shape.devices.is_empty() && pod.spec.resource_claims.is_empty()) {
            // Running pods teach a new scheduler which cards are scarce.
            read_reach(pod, shape);
        }
        let after = |time: Timestamp, delay: Duration| {
            let seconds = time.duration_since(context.epoch).as_secs();
            Duration::from_secs(
                seconds.saturating_add(delay.as_secs() as i64).try_into().unwrap_or(0),
            )
        };
        let has_condition =
            |kind, status: &str| pod.condition(kind).is_some_and(|own| *own.status == *status);
        let ends_by =
            pod.status.start_time.zip(deadline(pod)).map(|(start, limit)| after(start, limit));
        Bound {
            node: pod.spec.node_name.0.clone(),
            grants: self.grants(pod, &shape.devices, context),
            cpus: cpus::recorded(pod, &shape.requests, context.offline),
            initialised: is_initialised(pod),
            stuck_at: pod.metadata.deletion_timestamp.map(|time| after(time, STUCK_AFTER)),
            ends_by,
            started_at: pod.status.start_time.map(Timestamp::as_millisecond),
            replacement: self.replacement(pod, context).map(Box::new),
            as_new: self
                .plans_moves
                .then(|| self.shape_as_new(pod, context).map(Box::new))
                .flatten(),
            reservation: reservation_object::reservation_of(pod),
            status: BoundStatus {
                grace_ends_at: pod
                    .metadata
                    .deletion_timestamp
                    .map(|time| after(time, Duration::from_secs(1))),
                readiness: match has_condition("Ready", "False") {
                    true if &*pod.status.phase == "Pending" => Readiness::Pending,
                    true => Readiness::Unready,
                    false => Readiness::Ready,
                },
                mobility: workload::mobility(&pod.metadata),
                asks_to_stay: workload::asks_to_stay(&pod.metadata),
                is_disrupted: has_condition("DisruptionTarget", "True"),
                has_card_fault: has_condition(agent::POD_CONDITION, "True"),
            },
        }
    }
}

fn gates(pod: &Pod) -> Option<Blocker> {
    let gates = &pod.spec.scheduling_gates;
    (!gates.is_empty())
        .then(|| Blocker::Gates(gates.iter().map(|gate| gate.name.0.clone()).collect()))
}

/// Which nodes the pod may use.
fn read_reach(pod: &Pod, shape: &mut Shape) {
    let spec = &pod.spec;
    let required = spec.affinity.as_ref().and_then(|all| all.node_affinity.required.as_ref());
    shape.node_selector = Selector::all_of(&spec.node_selector.to_labels());
    shape.node_affinity = required.map(selector::nodes);
    shape.tolerations = spec.tolerations.iter().filter_map(toleration).collect();
}

/// What Kubernetes 1.36 infers from a pod for `status.declaredFeatures`.
fn node_features(pod: &Pod) -> Vec<Name> {
    let mut rules = pod.all_containers().flat_map(|own| &own.restart_policy_rules);
    let features = [
        (
            "RestartAllContainersOnContainerExits",
            rules.any(|rule| &*rule.action == "RestartAllContainers"),
        ),
        (
            "UserNamespacesHostNetworkSupport",
            pod.spec.host_network && pod.spec.host_users == Some(false),
        ),
    ];
    features.into_iter().filter(|(_, is_needed)| *is_needed).map(|(name, _)| name.into()).collect()
}

fn deadline(pod: &Pod) -> Option<Duration> {
    Some(Duration::from_secs(pod.spec.active_deadline_seconds?.min(u32::MAX.into())))
}

fn protection(pod: &Pod) -> Protection {
    let meta = &pod.metadata;
    let has_label = |key: &str, value: &str| meta.labels.get(key) == Some(value);
    let is_mirror = meta.annotations.get("kubernetes.io/config.mirror").is_some()
        && meta.controller().is_some_and(|owner| &*owner.kind == "Node");
    if is_mirror {
        Protection::Static
    } else if has_label("quota.scheduling.koordinator.sh/preemptible", "false")
        || has_label(kai::PREEMPTIBILITY, "non-preemptible")
    {
        Protection::LabelWithinGuarantee
    } else if has_label("scheduling.koordinator.sh/disable-preemptible", "true")
        || meta.annotations.get(VOLCANO_PREEMPTABLE).or(meta.labels.get(VOLCANO_PREEMPTABLE))
            == Some("false")
    {
        Protection::Label
    } else {
        Protection::None
    }
}

fn scopes(pod: &Pod) -> PodScopes {
    let resources = pod.all_containers().map(|own| &own.resources).chain([&pod.spec.resources]);
    let mut lists = resources.flat_map(|own| [&own.requests, &own.limits]);
    PodScopes {
        priority_class: pod.spec.priority_class_name.filled(),
        is_best_effort: lists.all(|list| list.get("cpu").or(list.get("memory")).is_none()),
        crosses_namespaces: pod
            .affinity_terms()
            .any(|term| !term.namespaces.is_empty() || term.namespace_selector.is_some()),
    }
}

fn unsupported_feature(pod: &Pod) -> Option<String> {
    let (spec, meta) = (&pod.spec, &pod.metadata);
    if spec.workload_ref.is_some() {
        return Some("the Workload API of Kubernetes 1.35 (spec.workloadRef)".to_owned());
    }
    let (key, feature) = UNSUPPORTED.iter().find(|(key, _)| meta.annotations.get(key).is_some())?;
    Some(format!("{feature} ({key})"))
}

/// Whether every ordinary init container has finished.
fn is_initialised(pod: &Pod) -> bool {
    let finished = |container: &objects::Container| {
        let mut statuses = pod.status.init_container_statuses.iter();
        let status = statuses.find(|status| status.name == container.name);
        status
            .and_then(|status| status.state.terminated.as_ref())
            .is_some_and(|end| end.exit_code == 0)
    };
    (&*pod.status.phase == "Running" && pod.status.init_container_statuses.is_empty())
        || pod.spec.init_containers.iter().filter(|container| !container.is_sidecar()).all(finished)
}

fn exclusives(pod: &Pod) -> Vec<Exclusive> {
    let sidecars = pod.spec.init_containers.iter().filter(|container| container.is_sidecar());
    let ports = sidecars.chain(&pod.spec.containers).flat_map(|container| &container.ports);
    let host_port = |port: &objects::Port| {
        let on_host = port.host_port == 0 && pod.spec.host_network;
        let number = if on_host { port.container_port } else { port.host_port };
        (number > 0).then(|| Exclusive::Port {
            number,
            protocol: port.protocol.filled().unwrap_or_else(|| Name::from("TCP")),
            address: port.host_ip.filled().filter(|address| &**address != "0.0.0.0"),
        })
    };
    ports.filter_map(host_port).chain(storage::exclusive_disks(pod)).collect()
}

/// `None` for one that can match no taint.
pub(super) fn toleration(toleration: &objects::Toleration) -> Option<Toleration> {
    let (value, comparison) = match &*toleration.operator {
        "" | "Equal" => (Some(toleration.value.0.clone()), None),
        "Exists" => (None, None),
        "Gt" => (None, Some((Ordering::Greater, toleration.value.parse().ok()?))),
        "Lt" => (None, Some((Ordering::Less, toleration.value.parse().ok()?))),
        _ => return None,
    };
    let effect =
        if toleration.effect.is_empty() { None } else { Some(node::effect(&toleration.effect)?) };
    Some(Toleration { key: toleration.key.filled(), value, comparison, effect })
}
