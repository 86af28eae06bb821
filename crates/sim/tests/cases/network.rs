//! Gangs span the fewest domains of the network, whichever way that is described.

use std::collections::BTreeSet;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use stowage_api::keys::{GATHER_PREFERRED, GATHER_REQUIRED};
use stowage_sim::State::*;

use crate::cluster::*;

const RANK: &str = "batch.kubernetes.io/job-completion-index";

/// Nodes of one card, called `SPINE-LEAF-N`, so many for each leaf of each spine. The leaves' names
/// repeat in every spine, and the nodes come in an order that has nothing to do with the network.
fn network(spines: &[&[usize]]) -> Vec<Manifest> {
    let mut nodes = Vec::new();
    for (spine, leaves) in spines.iter().enumerate() {
        for (leaf, size) in leaves.iter().enumerate() {
            nodes.extend((0..*size).map(|at| {
                let own = node(&format!("s{spine}-l{leaf}-{at}"), &[16_000]);
                (at, own.label("spine", &format!("s{spine}")).label("leaf", &format!("l{leaf}")))
            }));
        }
    }
    nodes.sort_by_key(|(at, _)| *at);
    nodes.into_iter().map(|(_, node)| node).collect()
}

/// Pods `w0`, `w1`, ... of gang `g`, the highest rank first.
fn workers(count: u32, adjust: impl Fn(Manifest) -> Manifest) -> impl Iterator<Item = Manifest> {
    let worker = move |rank: u32| whole(&format!("w{rank}"), 1).label(RANK, &rank.to_string());
    (0..count).rev().map(worker).map(adjust)
}

fn preferring(count: u32) -> impl Iterator<Item = Manifest> {
    workers(count, move |pod| pod.gang("g", count).annotate(GATHER_PREFERRED, "leaf,spine"))
}

/// The leaf of each running worker, in order of rank.
fn leaves(run: &Run) -> Vec<&str> {
    let names = (0..run.count("w", Running)).map(|rank| run.node(&format!("w{rank}")));
    names.map(|node| node.rsplit_once('-').unwrap().0).collect()
}

/// How many spines and leaves the workers span.
fn span(run: &Run) -> (usize, usize) {
    let leaves = BTreeSet::from_iter(leaves(run));
    (leaves.iter().map(|leaf| &leaf[..2]).collect::<BTreeSet<_>>().len(), leaves.len())
}

/// The least span of any set of leaves that holds `members`.
fn least_span(spines: &[Vec<usize>], members: usize) -> Option<(usize, usize)> {
    let all =
        spines.iter().enumerate().flat_map(|(at, own)| own.iter().map(move |size| (at, *size)));
    let all: Vec<_> = all.collect();
    let spans = (0..1u32 << all.len()).filter_map(|set| {
        let chosen = all.iter().enumerate().filter(|(at, _)| set >> at & 1 == 1).map(|own| own.1);
        let spines: BTreeSet<usize> = chosen.clone().map(|leaf| leaf.0).collect();
        (chosen.clone().map(|leaf| leaf.1).sum::<usize>() >= members)
            .then(|| (spines.len(), chosen.count()))
    });
    spans.min()
}

#[test]
fn a_gang_spans_as_few_domains_as_trying_every_choice_finds_also_when_it_preempts() {
    for seed in 0..200 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let spine =
            |random: &mut ChaCha8Rng| Vec::from_iter((0..3).map(|_| random.random_range(0..=5)));
        let sizes = Vec::from_iter((0..3).map(|_| spine(&mut random)));
        let members = random.random_range(1..=16);
        let Some(least) = least_span(&sizes, members as usize) else { continue };
        let nodes = network(&Vec::from_iter(sizes.iter().map(Vec::as_slice)));

        let idle = run(nodes.iter().cloned().chain(preferring(members)));
        assert_eq!(span(&idle), least, "{members} on {sizes:?}");
        let by_rank = leaves(&idle);
        assert_eq!(by_rank.chunk_by(PartialEq::eq).count(), least.1, "{by_rank:?}");
        assert_eq!(by_rank.chunk_by(|a, b| a[..2] == b[..2]).count(), least.0, "{by_rank:?}");

        // Too few nodes are idle, and the victims go one by one.
        let busy = nodes.len() - random.random_range(0..members as usize);
        let victims = (0..busy).map(|at| {
            whole(&format!("v{at}"), 1).annotate("stowage.dev/stops-in", &format!("{}s", at % 7))
        });
        let urgent = preferring(members).map(|pod| pod.priority(1).after("1m"));
        let full = run(nodes.into_iter().chain(victims).chain(urgent));
        assert_eq!(span(&full), least, "{members} by preemption on {sizes:?}");
        assert!(full.count("v", Evicted) <= members as usize);
    }
}

#[test]
fn of_equal_choices_a_gang_takes_the_tightest() {
    let on =
        |sizes: &[&[usize]], members| run(network(sizes).into_iter().chain(preferring(members)));
    assert_eq!(leaves(&on(&[&[4, 2], &[3]], 3)), ["s1-l0"; 3]);
    assert_eq!(leaves(&on(&[&[2, 2, 2], &[2, 2]], 3)), ["s1-l0", "s1-l0", "s1-l1"]);
    assert_eq!(leaves(&on(&[&[3, 3, 1]], 4)), ["s0-l0", "s0-l0", "s0-l0", "s0-l2"]);
}

#[test]
fn a_gang_does_not_evict_a_higher_priority_in_order_to_be_closer_together() {
    let on = |name: &str, priority| {
        whole(&format!("v{name}"), 1)
            .priority(priority)
            .with("spec/nodeSelector", json!({"kubernetes.io/hostname": name}))
    };
    let victims = [on("s0-l0-0", 0), on("s0-l0-1", 1), on("s0-l1-0", 0), on("s0-l1-1", 1)];
    let gang = preferring(2).map(|pod| pod.priority(2).after("1m"));
    let run = run(network(&[&[2, 2]]).into_iter().chain(victims).chain(gang));
    assert_eq!(run.names(Evicted), "vs0-l0-0 vs0-l1-0");
}

#[test]
fn capacity_is_reserved_in_the_fewest_domains() {
    let first = (0..8).map(|at| whole(&format!("a{at}"), 1).lasts(&format!("{}m", 10 + at)));
    let later = whole("b", 1).after("6m").times(8);
    let run =
        run(network(&[&[2, 2, 2, 2]]).into_iter().chain(first).chain(preferring(4)).chain([later]));
    assert_eq!((span(&run), run.count("b", Running)), ((1, 2), 4));
}

#[test]
fn a_member_without_devices_does_not_count_against_gathering() {
    for (key, levels) in [(GATHER_REQUIRED, "leaf"), (GATHER_PREFERRED, "leaf,spine")] {
        let member = |pod: Manifest| pod.gang("g", 3).annotate(key, levels);
        let head = member(pod("head").with("spec/nodeSelector", json!({"pool": "cpu"})));
        let others = [bare_node("cpu").label("pool", "cpu"), head];
        let run = run(network(&[&[1, 2, 1]]).into_iter().chain(others).chain(workers(2, member)));
        assert_eq!((run.node("head"), leaves(&run)), ("cpu", vec!["s0-l1"; 2]));
    }
}

#[test]
fn a_replacement_stays_with_the_running_members() {
    let gang = whole("w", 1).gang("g", 2).annotate(GATHER_PREFERRED, "leaf,spine").times(2);
    let mut nodes = network(&[&[3], &[1, 4]]);
    nodes[0] = nodes[0].clone().lasts("1m");
    let run = run(nodes.into_iter().chain([gang]));
    assert_eq!(run.node("w-2"), "s0-l0-2");
}

fn topology(version: &str) -> Manifest {
    let levels = json!([{"nodeLabel": "spine"}, {"nodeLabel": "leaf", "alias": "rack"}]);
    object(version, "Topology", "net").with("spec/levels", levels)
}

fn hypernode(name: &str, tier: u32, members: Vec<(&str, Value)>) -> Manifest {
    let members =
        members.into_iter().map(|(kind, selector)| json!({"type": kind, "selector": selector}));
    let spec = json!({"tier": tier, "tierName": format!("t{tier}"), "members": members.collect::<Value>()});
    object("topology.volcano.sh/v1alpha1", "HyperNode", name).with("spec", spec)
}

/// For two spines of two leaves, with each sort of selector.
fn hypernodes() -> Vec<Manifest> {
    let exactly = |name: &str| json!({"exactMatch": {"name": name}});
    let pattern =
        |leaf: &str| vec![("Node", json!({"regexMatch": {"pattern": format!(r"^{leaf}-\d+$")}}))];
    let labels = json!({"labelMatch": {"matchLabels": {"spine": "s1", "leaf": "l1"}}});
    let spine = |name: &str| {
        hypernode(
            name,
            2,
            ["l0", "l1"].map(|leaf| ("HyperNode", exactly(&format!("{name}-{leaf}")))).into(),
        )
    };
    let leaves = ["s0-l0", "s0-l1", "s1-l0"].map(|leaf| hypernode(leaf, 1, pattern(leaf)));
    [spine("s0"), spine("s1"), hypernode("s1-l1", 1, vec![("Node", labels)])]
        .into_iter()
        .chain(leaves)
        .collect()
}

fn layers() -> Manifest {
    let layers = json!([
        {"topologyLayer": "spine", "labelKey": ["other", "spine"]},
        {"topologyLayer": "NodeTopologyLayer", "parentTopologyLayer": "leaf"},
        {"topologyLayer": "leaf", "parentTopologyLayer": "spine", "labelKey": ["leaf"]},
    ]);
    object("scheduling.koordinator.sh/v1alpha1", "ClusterNetworkTopology", "default")
        .with("spec/networkTopologySpec", layers)
}

fn in_kueue_group(pod: Manifest, size: u32) -> Manifest {
    pod.label("kueue.x-k8s.io/pod-group-name", "g")
        .annotate("kueue.x-k8s.io/pod-group-total-count", &size.to_string())
}

/// Each project's way to describe the network and to require one `level` for a gang of `size`.
fn dialects(level: &str, size: u32) -> [Vec<Manifest>; 4] {
    let tier = if level == "leaf" {
        json!({"highestTierAllowed": 1})
    } else {
        json!({"highestTierName": "t2"})
    };
    let volcano = object("scheduling.volcano.sh/v1beta1", "PodGroup", "g")
        .with("spec", json!({"minMember": size, "networkTopology": tier}));
    let constraint =
        json!({"topology": "net", "requiredTopologyLevel": level.replace("leaf", "rack")});
    let kai = object("scheduling.run.ai/v2alpha2", "PodGroup", "g")
        .with("spec", json!({"minMember": size, "topologyConstraint": constraint}));
    let strategy =
        json!({"gatherStrategy": [{"layer": level, "strategy": "MustGather"}]}).to_string();
    let with = |objects: Vec<Manifest>, adjust: &dyn Fn(Manifest) -> Manifest| {
        objects.into_iter().chain(workers(size, adjust)).collect()
    };
    [
        with([hypernodes(), vec![volcano]].concat(), &|pod| {
            pod.annotate("scheduling.k8s.io/group-name", "g")
        }),
        with(vec![topology("kai.scheduler/v1alpha1"), kai], &|pod| {
            pod.annotate("pod-group-name", "g")
        }),
        with(vec![topology("kueue.x-k8s.io/v1beta2")], &|pod| {
            in_kueue_group(pod, size).annotate("kueue.x-k8s.io/podset-required-topology", level)
        }),
        with(vec![layers()], &|pod| {
            pod.gang("g", size)
                .annotate("gang.scheduling.koordinator.sh/network-topology-spec", &strategy)
        }),
    ]
}

#[test]
fn every_project_s_topology_means_the_same() {
    let on = |objects: Vec<Manifest>| run(network(&[&[2, 2], &[3, 2]]).into_iter().chain(objects));
    for objects in dialects("leaf", 3) {
        assert_eq!(leaves(&on(objects)), ["s1-l0"; 3]);
    }
    for objects in dialects("spine", 5) {
        assert_eq!(leaves(&on(objects)), ["s1-l0", "s1-l0", "s1-l0", "s1-l1", "s1-l1"]);
    }
    // Two leaves have the name `l0`, and they are not one.
    for (objects, level) in dialects("leaf", 4).into_iter().zip(["tier 1", "leaf", "leaf", "leaf"])
    {
        on(objects)
            .assert_says("w0", &format!("can place only 3 of 4 members in the best {level};"));
    }
}

#[test]
fn a_required_level_that_cannot_be_looked_up_is_named() {
    let [volcano, kai, _, koordinator] = dialects("leaf", 1);
    let says = |objects: &[Manifest], text: &str| {
        run(network(&[&[1]]).into_iter().chain(objects.iter().cloned())).assert_says("w0", text);
    };
    says(&volcano[6..], "the cluster has no HyperNodes");
    says(&kai[1..], "topologies.kai.scheduler/net does not exist");
    let mut circular = koordinator.clone();
    circular[0] = layers().with("spec/networkTopologySpec/0/parentTopologyLayer", "leaf");
    says(&circular, "cannot be used: its layers do not form one chain of parents");
    says(&dialects("row", 1)[3], "has no level row");
}

#[test]
fn a_broken_hypernode_is_reported_and_disturbs_no_other() {
    let [mut objects, ..] = dialects("leaf", 2);
    objects.push(hypernode("bad", 1, vec![("Node", json!({"regexMatch": {"pattern": "("}}))]));
    objects.push(hypernode(
        "circle",
        1,
        vec![("HyperNode", json!({"exactMatch": {"name": "circle"}}))],
    ));
    let run = run(network(&[&[1, 2]]).into_iter().chain(objects));
    assert_eq!(leaves(&run), ["s0-l1"; 2]);
    assert_eq!(
        run.0.warnings,
        [
            "HyperNode bad: members[0]: its pattern is not a valid regular expression",
            "HyperNode circle: its member circle is passed over, because that one's tier is not lower",
        ]
    );
}

#[test]
fn each_segment_of_neighbouring_ranks_shares_a_domain() {
    let sliced = |pod| {
        in_kueue_group(pod, 6)
            .annotate("kueue.x-k8s.io/podset-required-topology", "spine")
            .annotate("kueue.x-k8s.io/podset-slice-required-topology", "leaf")
            .annotate("kueue.x-k8s.io/podset-slice-size", "2")
    };
    let on = |sizes: &[&[usize]]| run(network(sizes).into_iter().chain(workers(6, sliced)));
    let fits = on(&[&[3, 3, 1], &[3, 5]]);
    assert_eq!(leaves(&fits), ["s1-l1", "s1-l1", "s1-l1", "s1-l1", "s1-l0", "s1-l0"]);
    on(&[&[3, 3, 1]]).assert_says("w0", "of 6 members in the best leaf");
    on(&[&[4], &[4]]).assert_says("w0", "of 6 members in the best spine");
}

#[test]
fn levels_on_the_pods_count_where_their_group_states_none() {
    let group = object("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g").with("spec/minMember", 3);
    let member = |pod: Manifest| {
        pod.label("scheduling.x-k8s.io/pod-group", "g").annotate(GATHER_REQUIRED, "leaf")
    };
    let run = run(network(&[&[2, 2]]).into_iter().chain([group]).chain(workers(3, member)));
    run.assert_says("w0", "can place only 2 of 3 members in the best leaf");
}

#[test]
fn a_level_that_pods_require_holds_beside_the_one_that_their_group_prefers() {
    let group = object("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g").with("spec/minMember", 2);
    let members = workers(2, |pod| {
        pod.label("scheduling.x-k8s.io/pod-group", "g").annotate(GATHER_REQUIRED, "leaf")
    });
    let all = network(&[&[1, 1]]).into_iter().chain([group.annotate(GATHER_PREFERRED, "spine")]);
    run(all.chain(members)).assert_says("w0", "only 1 of 2 members in the best leaf");
}

#[test]
fn each_pod_set_meets_its_own_level_and_its_own_slices() {
    let with = |adjust: &dyn Fn(Manifest, u32) -> Manifest, leaves: &[usize]| {
        let members = (0..6).map(|rank| {
            let (role, size) = if rank < 2 { ("a", 2) } else { ("b", 4) };
            let pod =
                whole(&format!("w{rank}"), 1).gang("g", 6).label("volcano.sh/task-spec", role);
            adjust(pod, size)
        });
        run(network(&[leaves]).into_iter().chain(members))
    };
    let by_level =
        |pod: Manifest, _| pod.annotate("kueue.x-k8s.io/podset-required-topology", "leaf");
    let by_slice = |pod: Manifest, size: u32| {
        pod.annotate("kueue.x-k8s.io/podset-slice-required-topology", "leaf")
            .annotate("kueue.x-k8s.io/podset-slice-size", &size.to_string())
    };
    for adjust in [&by_level as &dyn Fn(Manifest, u32) -> Manifest, &by_slice] {
        let run = with(adjust, &[2, 4]);
        assert_eq!(leaves(&run), ["s0-l0", "s0-l0", "s0-l1", "s0-l1", "s0-l1", "s0-l1"]);
        assert_eq!(with(adjust, &[2, 2, 2]).count("w", Running), 0);
    }
}
