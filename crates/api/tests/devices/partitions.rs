//! Cards that the hardware cuts.

use serde_json::{Value, json};

use crate::harness::*;

const PLACEMENTS: &str = "hami.io/vgpu-mig-allocations";

fn a100() -> Value {
    let size = |name: &str, memory: u32, slices: u32, size: u32, starts: &[u32]| {
        let placements: Value =
            starts.iter().map(|start| json!({"start": start, "size": size})).collect();
        json!({"name": name, "memoryMB": memory, "core": (100 * slices).div_ceil(7), "sliceCount": slices, "placements": placements})
    };
    let sizes = [
        size("7g.40gb", 40192, 7, 8, &[0]),
        size("1g.5gb", 4864, 1, 1, &[0, 1, 2, 3, 4, 5, 6]),
        size("2g.10gb", 9856, 2, 2, &[0, 2, 4]),
        size("3g.20gb", 19968, 3, 4, &[0, 4]),
    ];
    json!({"count": 7, "devmem": 40960, "mode": "mig", "migProfiles": sizes})
}

fn slice(memory: u32) -> Value {
    pod(json!({"nvidia.com/gpu": 1, "nvidia.com/gpumem": memory}))
}

/// As in `2g.10gb at 4`.
#[track_caller]
fn place(harness: &mut Harness, pod: Value) -> String {
    let placed: Value = serde_json::from_str(&harness.submit(pod).unwrap()[PLACEMENTS]).unwrap();
    format!("{} at {}", placed[0]["profile"].as_str().unwrap(), placed[0]["placement"]["start"])
}

#[test]
fn instances_never_overlap_and_a_freed_place_is_used_again() {
    let mut harness = Harness::new([nvidia_node(alike(1, a100()))]);
    assert_eq!(place(&mut harness, slice(12_000)), "3g.20gb at 4");
    assert_eq!(place(&mut harness, slice(5_000)), "2g.10gb at 0");
    assert_eq!(place(&mut harness, slice(100)), "1g.5gb at 3");
    harness.assert_rejects(slice(5_000), "without a free partition");
    harness.end(3);
    assert_eq!(place(&mut harness, slice(5_000)), "2g.10gb at 2");
}

#[test]
fn seven_instances_fit_although_their_cores_are_rounded_up() {
    let mut harness = Harness::new([nvidia_node(alike(1, a100()))]);
    let seven =
        pod(json!({"nvidia.com/gpu": 7, "nvidia.com/gpumem": 1000, "nvidia.com/gpucores": 30}));
    assert_eq!(harness.record(seven), "c0,NVIDIA,4864,15:".repeat(7) + ";");
}

#[test]
fn an_entire_card_is_its_largest_instance() {
    let mut harness = Harness::new([nvidia_node(alike(1, a100()))]);
    assert_eq!(place(&mut harness, pod(json!({"nvidia.com/gpu": 1}))), "7g.40gb at 0");
}

#[test]
fn a_pod_can_choose_between_cut_and_shared_cards() {
    let mut harness = Harness::new([nvidia_node(cards([a100(), json!({"mode": "hami-core"})]))]);
    let mode = |mode| annotated(slice(1000), json!({"nvidia.com/vgpu-mode": mode}));
    assert_eq!(harness.record(mode("mig")), "c0,NVIDIA,4864,15:;");
    assert!(!harness.submit(mode("hami-core")).unwrap().contains_key(PLACEMENTS));
}

#[test]
fn a_record_that_does_not_suit_its_card_fills_it() {
    let at_six = r#"[{"gpuUUID":"c0","profile":"1g.5gb","placement":{"start":6,"size":1},"migUUID":"MIG-1"}]"#;
    for (card, memory, placements, can_hold) in [
        (a100(), 4864, at_six, true),
        (a100(), 4864, "", false),
        (a100(), 19968, at_six, false),
        (json!({}), 4864, at_six, false),
    ] {
        let mut harness = Harness::new([nvidia_node(alike(1, card))]);
        let record = json!({"hami.io/vgpu-devices-allocated": "c0,NVIDIA,4864,15:;", PLACEMENTS: placements});
        harness.running("n", annotated(slice(memory), record));
        assert_eq!(harness.submit(slice(100)).is_ok(), can_hold, "{memory} {placements}");
    }
}

#[test]
fn cards_of_a_plugin_that_lists_no_placements_are_refused_with_the_reason() {
    let mut harness =
        Harness::new([nvidia_node("c0,7,40960,100,NVIDIA A100,0,true,0,mig:".to_owned())]);
    harness.assert_rejects(slice(1000), "needs the device plugin of HAMi v2.10");
}

fn enflame() -> Harness {
    let table = r#"{"devices":[{"index":"0","minor":"0","capacity":"6"}],"profiles":{"1g.6gb":"0","3g.20gb":"1","6g.40gb":"2"}}"#;
    Harness::new([node("n", json!({"enflame.com/gcu-drs-capacity": table}), json!({}))])
}

#[test]
fn slices_of_a_card_are_counted_until_all_are_gone() {
    let (mut harness, slices) = (enflame(), |count| pod(json!({"enflame.com/drs-gcu": count})));
    harness.assert_rejects(
        slices(2),
        "needs 2 slots of one card; the cards are without a free partition",
    );
    for count in [3, 1, 1] {
        harness.submit(slices(count)).unwrap();
    }
    harness.assert_rejects(slices(3), "needs 3 slots");
    harness.submit(slices(1)).unwrap();
    assert_eq!(harness.used()[0].slots, 6);
}

#[test]
fn memory_and_cores_choose_the_smallest_partition_that_covers_both() {
    for (limits, given) in [
        (json!({"enflame.com/gcu-memory": 6}), "6144,17"),
        (json!({"enflame.com/gcu-memory": 7}), "20480,50"),
        (json!({"enflame.com/gcu-memory": 81}), "6144,17"),
        (json!({"enflame.com/gcu-core": 18}), "20480,50"),
        (json!({"enflame.com/gcu-memory": 20480, "enflame.com/gcu-core": 51}), "40960,100"),
    ] {
        assert_eq!(enflame().record(pod(limits)), format!("n-enflame-drs-0,Enflame,{given}:;"));
    }
}

fn neuron(devices: u32, cores_each: u32) -> Harness {
    let capacity = json!({"aws.amazon.com/neuron": devices, "aws.amazon.com/neuroncore": devices * cores_each});
    Harness::new([node("n", json!({}), capacity)])
}

#[track_caller]
fn cores(harness: &mut Harness, count: u32) -> String {
    harness.submit(pod(json!({"aws.amazon.com/neuroncore": count}))).unwrap()["AWS_NEURON_IDS"]
        .clone()
}

#[test]
fn cores_are_given_out_by_number_and_never_twice() {
    let mut harness = neuron(1, 4);
    assert_eq!([1, 2, 1].map(|count| cores(&mut harness, count)), ["0", "2,3", "1"]);
    harness.assert_rejects(pod(json!({"aws.amazon.com/neuroncore": 1})), "needs 1 cores");
    harness.end(1);
    harness.assert_rejects(pod(json!({"aws.amazon.com/neuron": 1})), "needs");
    assert_eq!(cores(&mut harness, 1), "0");
}

#[test]
fn many_cores_lie_side_by_side_whatever_a_device_has() {
    assert_eq!(cores(&mut neuron(4, 2), 8), "0,1,2,3,4,5,6,7");
    assert_eq!(cores(&mut neuron(2, 8), 6), "0,1,2,3,4,5");
}
