//! The settings in a PodGroup.

use std::collections::HashMap;

use stowage_core::model::{
    GangSpec, Labels, MemberSettings, Name, NetworkRef, Selector, Subgroup, TopologyConstraint,
};

use super::{from_annotations, invalid, topology};
use crate::limits;
use crate::objects::{GroupApi, PodGroup, PodGroupSpec, QueueApi, SubGroup, SubGroupPolicy};
use crate::translate::{kai, queue, selector};

const KAI_SUBGROUP: &str = "kai.scheduler/subgroup-name";

pub(in crate::translate) fn from_group(api: GroupApi, group: &PodGroup) -> GangSpec {
    let own = &group.spec;
    let spec = from_annotations(&group.metadata, own.min_member).and_then(|mut spec| {
        let theirs = match api {
            GroupApi::Sigs | GroupApi::XK8s => return Ok(spec),
            GroupApi::Volcano => read_volcano(own, &mut spec)?,
            GroupApi::Kai => read_kai(own, &mut spec)?,
            GroupApi::Kubernetes | GroupApi::KubernetesAlpha => read_kubernetes(own, &mut spec)?,
        };
        (spec.topology, spec.segments) =
            topology::strongest([(spec.topology, spec.segments), (theirs, None)]);
        Ok(spec)
    });
    // Its running pods stay in their queue whatever else is wrong with it.
    GangSpec { for_members: for_members(api, own), ..spec.unwrap_or_else(invalid) }
}

fn for_members(api: GroupApi, own: &PodGroupSpec) -> MemberSettings {
    let in_queue = match api {
        GroupApi::Sigs | GroupApi::XK8s => return MemberSettings::default(),
        GroupApi::Volcano => queue::settings(QueueApi::Volcano, &own.queue),
        GroupApi::Kai => queue::settings(QueueApi::Kai, &own.queue),
        GroupApi::Kubernetes | GroupApi::KubernetesAlpha => MemberSettings::default(),
    };
    MemberSettings {
        priority_class: own.priority_class_name.filled(),
        never_preempts: &*own.preemption_policy == "Never",
        protection: kai::protection(&own.preemptibility),
        ..in_queue
    }
}

fn read_volcano(own: &PodGroupSpec, spec: &mut GangSpec) -> Result<TopologyConstraint, String> {
    limits::SUBGROUPS.check(own.min_task_member.len().max(own.sub_group_policy.len()))?;
    // Volcano passes over the roles of a job that may start with fewer pods than they add up to.
    let in_roles: u64 = own.min_task_member.values().copied().map(u64::from).sum();
    if in_roles <= own.min_member.into() {
        spec.roles =
            own.min_task_member.iter().map(|(role, count)| (role.0.clone(), *count)).collect();
    }
    spec.subgroups = own.sub_group_policy.iter().map(volcano_subgroup).collect::<Result<_, _>>()?;
    topology::volcano_field(own.network_topology.as_ref())
}

fn volcano_subgroup(policy: &SubGroupPolicy) -> Result<Subgroup, String> {
    let (labels, keys) = (policy.label_selector.as_ref(), &policy.match_label_keys);
    limits::check_subgroup(labels, keys.len())?;
    let by_keys_alone = labels.is_none() && !keys.is_empty();
    Ok(Subgroup {
        name: policy.name.0.clone(),
        parent: None,
        selector: Some(if by_keys_alone { Selector::default() } else { selector::labels(labels) }),
        split_by: Some(keys.iter().map(|key| key.0.clone()).collect()),
        minimum: policy.sub_group_size.unwrap_or(1),
        minimum_subgroups: Some(policy.min_sub_groups),
        topology: topology::volcano_field(policy.network_topology.as_ref())?,
    })
}

fn read_kai(own: &PodGroupSpec, spec: &mut GangSpec) -> Result<TopologyConstraint, String> {
    limits::SUBGROUPS.check(own.sub_groups.len())?;
    let mut positions: HashMap<&str, usize> = HashMap::new();
    for subgroup in parents_first(&own.sub_groups)? {
        let name = subgroup.name.0.clone();
        let has_children = own.sub_groups.iter().any(|other| other.parent == subgroup.name);
        let label = Labels::from_iter([(KAI_SUBGROUP, name.clone())]);
        spec.subgroups.push(Subgroup {
            name,
            parent: positions.get(&*subgroup.parent).copied(),
            selector: (!has_children).then(|| Selector::all_of(&label)),
            split_by: None,
            minimum: if has_children { 0 } else { subgroup.min_member },
            minimum_subgroups: subgroup.min_sub_group,
            topology: topology::kai_field(&subgroup.topology_constraint)?,
        });
        if positions.insert(&subgroup.name, spec.subgroups.len() - 1).is_some() {
            return Err(format!("it has two subgroups called {}", subgroup.name));
        }
    }
    spec.minimum_subgroups = own.min_sub_group;
    spec.minimum = spec.minimum.max((!own.sub_groups.is_empty()).into());
    topology::kai_field(&own.topology_constraint)
}

fn parents_first(subgroups: &[SubGroup]) -> Result<Vec<&SubGroup>, String> {
    let mut ordered: Vec<&SubGroup> = Vec::new();
    let (mut left, mut depth) = (Vec::from_iter(subgroups), 0);
    while let Some(first) = left.first().copied() {
        depth += 1;
        limits::SUBGROUP_DEPTH.check(depth)?;
        let has_its_parent = |own: &mut &SubGroup| {
            own.parent.is_empty() || ordered.iter().any(|other| other.name == own.parent)
        };
        let next: Vec<&SubGroup> = left.extract_if(.., has_its_parent).collect();
        if next.is_empty() {
            return Err(format!(
                "the parent of subgroup {} does not exist, or is below it",
                first.name
            ));
        }
        ordered.extend(next);
    }
    Ok(ordered)
}

fn read_kubernetes(own: &PodGroupSpec, spec: &mut GangSpec) -> Result<TopologyConstraint, String> {
    if !own.parent_composite_pod_group_name.is_empty() {
        return Err("parentCompositePodGroupName is not supported".to_owned());
    }
    let keys = &own.scheduling_constraints.topology;
    if keys.len() > 1 {
        return Err("only one key in schedulingConstraints.topology is supported".to_owned());
    }
    spec.minimum = own.scheduling_policy.gang.as_ref().map_or(0, |gang| gang.min_count);
    spec.is_evicted_whole =
        own.disruption_mode == "PodGroup" || own.disruption_mode["all"].is_object();
    let required: Vec<Name> = keys.iter().map(|own| own.key.0.clone()).collect();
    Ok(TopologyConstraint { network: NetworkRef::NodeLabels, required, preferred: Vec::new() })
}
