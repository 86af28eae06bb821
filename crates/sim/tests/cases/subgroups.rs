//! Roles, subgroups and the other settings of Volcano's, KAI's and Kubernetes' pod groups.

use serde_json::{Value, json};
use stowage_sim::State::*;

use crate::cluster::*;

const VOLCANO: &str = "scheduling.volcano.sh/v1beta1";

fn cards(count: usize) -> Manifest {
    node("n", &vec![16_000; count])
}

fn group(version: &str, spec: Value) -> Manifest {
    object(version, "PodGroup", "g").with("spec", spec)
}

fn task(role: &str) -> Manifest {
    whole(role, 1)
        .annotate("scheduling.k8s.io/group-name", "g")
        .annotate("volcano.sh/task-spec", role)
}

fn class(name: &str, value: i32) -> Manifest {
    object("scheduling.k8s.io/v1", "PriorityClass", name).with("value", value)
}

#[test]
fn a_gang_starts_with_each_of_its_roles() {
    let roles = |all: u32| {
        group(VOLCANO, json!({"minMember": all, "minTaskMember": {"chief": 1, "worker": 2}}))
    };
    let whole = run([cards(4), roles(4), task("worker").times(5), task("chief")]);
    assert_eq!(whole.names(Running), "worker-0 worker-1 worker-2 chief");
    let headless = run([cards(4), roles(4), task("worker").times(5)]);
    headless.assert_says("worker-0", "has 0 of 1 members with the role chief");
    // As in Volcano, roles that add up to more than the minimum do not count.
    assert_eq!(run([cards(4), roles(2), task("worker").times(2)]).count("worker", Running), 2);
}

#[test]
fn a_role_s_last_member_is_no_surplus_to_evict() {
    let roles = group(VOLCANO, json!({"minMember": 2, "minTaskMember": {"chief": 1, "worker": 1}}));
    let urgent = whole("urgent", 1).priority(1).after("1m");
    let run = run([cards(3), roles, task("worker").times(2), task("chief"), urgent]);
    assert_eq!((run.pod("chief").state, run.count("worker", Evicted)), (Running, 1));
}

#[test]
fn a_subgroup_starts_whole_or_not_at_all() {
    let policy =
        json!([{"name": "tp", "matchLabelKeys": ["part"], "subGroupSize": 2, "minSubGroups": 1}]);
    let part = |name: &str, pods| task(name).label("part", name).times(pods);
    let on = |count| {
        let group = group(VOLCANO, json!({"minMember": 2, "subGroupPolicy": policy}));
        run([cards(count), group, part("a", 1), part("b", 2), part("c", 2), part("d", 2)])
    };
    assert_eq!(on(1).names(Running), "");
    assert_eq!(on(5).names(Running), "b-0 b-1 c-0 c-1");
    let spacious = on(9);
    assert_eq!(spacious.names(Waiting), "a-0");
    spacious.assert_says("a-0", "has 1 of 2 members in subgroup tp a");
}

#[test]
fn kai_s_tree_of_subgroups_needs_so_many_children_at_each_level() {
    let with = |subgroups: Value, pods: &[(&str, u32)]| {
        let spec = json!({"minSubGroup": 2, "subGroups": subgroups});
        let members = pods.iter().map(|(name, count)| {
            whole(name, 1)
                .annotate("pod-group-name", "g")
                .label("kai.scheduler/subgroup-name", name)
                .times(*count)
        });
        run([cards(4), group("scheduling.run.ai/v2alpha2", spec)].into_iter().chain(members))
    };
    let tree = json!([
        {"name": "a", "parent": "decode", "minMember": 2}, {"name": "b", "parent": "decode", "minMember": 2},
        {"name": "decode", "minSubGroup": 1}, {"name": "router", "minMember": 1},
    ]);
    assert_eq!(
        with(tree.clone(), &[("a", 2), ("b", 2), ("router", 1)]).names(Running),
        "a-0 a-1 router-0"
    );
    with(tree, &[("a", 2), ("b", 2)]).assert_says("a-0", "has 1 of 2 complete subgroups");
    let circle = json!([{"name": "a", "parent": "b"}, {"name": "b", "parent": "a"}]);
    with(circle, &[("a", 1)])
        .assert_says("a-0", "the parent of subgroup a does not exist, or is below it");
}

#[test]
fn the_group_s_priority_class_is_that_of_its_pods() {
    let urgent = |class: &str| group(VOLCANO, json!({"minMember": 1, "priorityClassName": class}));
    let objects = |name| {
        [cards(1), class("launch", 10), whole("batch", 1), urgent(name), task("w").after("1m")]
    };
    assert_eq!(run(objects("launch")).names(Running), "w");
    run(objects("lunch")).assert_says("w", "names the priority class lunch, which does not exist");

    // A running pod may be heard of before its group.
    let running = task("w").running("n", "g0,NVIDIA,16000,100:;");
    let rival = whole("rival", 1).priority(5).after("1m");
    let run = run([cards(1), class("launch", 10), running, urgent("launch").after("1s"), rival]);
    assert_eq!(run.names(Running), "w");
}

#[test]
fn kubernetes_own_pod_group_is_a_gang() {
    for (version, whole_group) in [("v1alpha2", json!("PodGroup")), ("v1beta1", json!({"all": {}}))]
    {
        let own = |minimum: u32| {
            let spec = json!({"schedulingPolicy": {"gang": {"minCount": minimum}}, "disruptionMode": whole_group});
            group(&format!("scheduling.k8s.io/{version}"), spec)
        };
        let members = || whole("w", 1).with("spec/schedulingGroup/podGroupName", "g").times(3);
        run([cards(2), own(3), members()]).assert_says("w-0", "can place only 2 of 3 members");
        let evicted =
            run([cards(3), own(1), members(), whole("urgent", 1).priority(1).after("1m")]);
        assert_eq!(evicted.count("w", Evicted), 3);
        let in_one_rack =
            own(3).with("spec/schedulingConstraints/topology", json!([{"key": "rack"}]));
        run([cards(3), in_one_rack, members()]).assert_says("w-0", "in the best rack");
    }
}

#[test]
fn kueue_s_pod_group_is_a_gang_unless_its_pods_come_one_by_one() {
    let member = whole("w", 1)
        .label("kueue.x-k8s.io/pod-group-name", "g")
        .annotate("kueue.x-k8s.io/pod-group-total-count", "4");
    assert_eq!(run([cards(3), member.clone().times(4)]).count("w", Running), 0);
    let serial = member.annotate("kueue.x-k8s.io/pod-group-fast-admission", "true");
    assert_eq!(run([cards(3), serial.times(1)]).count("w", Running), 1);
}
