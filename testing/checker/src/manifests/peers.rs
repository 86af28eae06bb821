//! Writes quotas, gangs and the network as Volcano's, KAI's and Kueue's objects.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{annotate, object, set, topology_key};
use crate::scenario::{Gang, GroupApi, Level, Quota, Scenario, Workload};

const VOLCANO: &str = "scheduling.volcano.sh/v1beta1";

/// The descriptions of the network and the priority classes that the gangs refer to.
pub(super) fn shared_objects(scenario: &Scenario) -> Vec<Value> {
    let mut objects = Vec::new();
    let levels =
        [Level::Zone, Level::Rack, Level::Node].map(|own| json!({"nodeLabel": topology_key(own)}));
    let topology = |version| object((version, "Topology"), ("", "net"), json!({"levels": levels}));
    let any = |test: fn(&Gang) -> bool| scenario.gangs.iter().any(test);
    objects
        .extend(any(|gang| gang.api == GroupApi::Kai).then(|| topology("kai.scheduler/v1alpha1")));
    objects.extend(
        any(|gang| gang.segment_size.is_some()).then(|| topology("kueue.x-k8s.io/v1beta2")),
    );
    if any(requires_hypernode) {
        objects.extend(hypernodes(scenario));
    }
    let priorities: BTreeSet<i32> =
        scenario.gangs.iter().filter_map(|own| priority(scenario, own)).collect();
    for value in priorities {
        let mut class = object(
            ("scheduling.k8s.io/v1", "PriorityClass"),
            ("", &format!("p{value}")),
            Value::Null,
        );
        class["value"] = value.into();
        objects.push(class);
    }
    objects
}

fn requires_hypernode(gang: &Gang) -> bool {
    gang.api == GroupApi::Volcano && gang.required == Some(Level::Rack)
}

/// One for each rack of each zone, and one without members so that there is always some.
fn hypernodes(scenario: &Scenario) -> impl Iterator<Item = Value> {
    let mut racks = BTreeMap::from([("empty".to_owned(), Vec::new())]);
    for node in &scenario.nodes {
        let Some(rack) = node.rack else { continue };
        let zone = node.zone.map_or("none".to_owned(), |zone| zone.to_string());
        let member = json!({"type": "Node", "selector": {"exactMatch": {"name": node.name}}});
        racks.entry(format!("z{zone}-r{rack}")).or_default().push(member);
    }
    racks.into_iter().map(|(name, members)| {
        object(
            ("topology.volcano.sh/v1alpha1", "HyperNode"),
            ("", &name),
            json!({"tier": 1, "members": members}),
        )
    })
}

fn priority(scenario: &Scenario, gang: &Gang) -> Option<i32> {
    Some(scenario.workloads_of(gang).next().filter(|_| gang.has_priority_class)?.priority)
}

pub(super) fn queue(quota: &Quota, min: Value, max: Value) -> Value {
    let mut spec = json!({"deserved": min, "capability": max});
    set(&mut spec, "guarantee", quota.does_not_lend.then(|| json!({"resource": min})));
    set(&mut spec, "parent", quota.parent.as_deref());
    object((VOLCANO, "Queue"), ("", &quota.name), spec)
}

/// `group` is a PodGroup of scheduler-plugins, with our annotations for its levels.
pub(super) fn convert_group(scenario: &Scenario, gang: &Gang, group: &mut Value) {
    let mut drop_annotation = |key: &str| {
        group["metadata"]
            .get_mut("annotations")
            .and_then(Value::as_object_mut)
            .map(|all| all.remove(key));
    };
    if gang.api == GroupApi::Kai || requires_hypernode(gang) {
        drop_annotation("stowage.dev/gather-required");
        drop_annotation("stowage.dev/gather-preferred");
    }
    let spec = &mut group["spec"];
    set(spec, "priorityClassName", priority(scenario, gang).map(|value| format!("p{value}")));
    group["apiVersion"] = match gang.api {
        GroupApi::SchedulerPlugins => return,
        GroupApi::Volcano => {
            set(
                spec,
                "minTaskMember",
                gang.role.as_ref().map(|(name, count)| json!({name: count})),
            );
            set(
                spec,
                "networkTopology",
                requires_hypernode(gang).then(|| json!({"highestTierAllowed": 1})),
            );
            VOLCANO.into()
        }
        GroupApi::Kai => {
            let mut topology = json!({"topology": "net"});
            set(&mut topology, "requiredTopologyLevel", gang.required.map(topology_key));
            set(&mut topology, "preferredTopologyLevel", gang.preferred.map(topology_key));
            spec["topologyConstraint"] = topology;
            "scheduling.run.ai/v2alpha2".into()
        }
    };
}

pub(super) fn convert_pod(scenario: &Scenario, workload: &Workload, pod: &mut Value) {
    let mut drop_label = |key: &str| {
        pod["metadata"]["labels"].as_object_mut().map(|all| all.remove(key));
    };
    let gang = workload.gang.as_ref().and_then(|name| scenario.gang(name));
    if gang.is_some_and(|gang| gang.api != GroupApi::SchedulerPlugins) {
        drop_label("scheduling.x-k8s.io/pod-group");
    }
    if scenario.quotas_are_queues {
        drop_label("quota.scheduling.koordinator.sh/name");
        let own = scenario.quota(&workload.namespace).map(|quota| &quota.name);
        annotate(
            pod,
            "scheduling.volcano.sh/queue-name",
            workload.names_quota.as_ref().or(own).cloned(),
        );
    }
    let Some(gang) = gang else { return };
    annotate(
        pod,
        "scheduling.k8s.io/group-name",
        (gang.api == GroupApi::Volcano).then_some(&*gang.name),
    );
    annotate(pod, "pod-group-name", (gang.api == GroupApi::Kai).then_some(&*gang.name));
    annotate(pod, "volcano.sh/task-spec", gang.role.as_ref().map(|_| &*workload.name));
    annotate(
        pod,
        "kueue.x-k8s.io/podset-slice-size",
        gang.segment_size.map(|size| size.to_string()),
    );
    annotate(
        pod,
        "kueue.x-k8s.io/podset-slice-required-topology",
        gang.segment_size.map(|_| "rack"),
    );
    if gang.has_priority_class {
        pod["spec"].as_object_mut().map(|spec| spec.remove("priority"));
    }
}
