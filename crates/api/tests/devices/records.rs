//! What each vendor's device plugin is told.

use serde_json::{Value, json};
use stowage_core::model::Placement;

use crate::harness::*;

const NANOSECONDS: &str = "1700000000000000005";

/// Checks all annotations but those that every vendor gets.
#[track_caller]
fn check(node: Value, pod: Value, expected: Value) {
    let mut written = Harness::new([node]).submit(pod).unwrap();
    for key in ["vgpu-node", "vgpu-time", "bind-time", "bind-phase"] {
        written.remove(&format!("hami.io/{key}")).unwrap();
    }
    assert_eq!(json!(written), expected);
}

fn both(stem: &str, record: &str) -> Value {
    json!({
        format!("hami.io/{stem}-devices-allocated"): record,
        format!("hami.io/{stem}-devices-to-allocate"): record,
    })
}

fn with(mut annotations: Value, more: Value) -> Value {
    annotations.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    annotations
}

fn registering(key: &str, cards: &str) -> Value {
    node("n", json!({key: cards}), json!({}))
}

fn offering(capacity: Value) -> Value {
    node("n", json!({}), capacity)
}

#[test]
fn plugins_that_register_get_the_record_alone() {
    let text = "c0,4,16000,100,Model,0,true:";
    let rows = [
        (
            "mydevice",
            "mydevice",
            text,
            json!({"myvendor.com/device": 1}),
            "c0,MYDEVICE,16000,100:;",
        ),
        (
            "dcu",
            "dcu",
            text,
            json!({"hygon.com/dcunum": 1, "hygon.com/dcumem": 200}),
            "c0,DCU,200,100:;",
        ),
        (
            "MR-V50",
            "MR-V50",
            text,
            json!({"iluvatar.ai/MR-V50-vgpu": 1, "iluvatar.ai/MR-V50.vMem": 4}),
            "c0,MR-V50,1024,0:;",
        ),
        (
            "biren",
            "Biren",
            &alike(1, json!({"devcore": 0})),
            json!({"birentech.com/gpu": 1}),
            "c0,Biren,0,0:;",
        ),
        (
            "va",
            "Vastai",
            &alike(1, json!({"devmem": 0})),
            json!({"vastaitech.com/va": 1}),
            "c0,Vastai,0,0:;",
        ),
        (
            "amd",
            "amd",
            &alike(1, json!({"devcore": 304, "type": "AMD MI300X"})),
            json!({"amd.com/gpumem": 900, "amd.com/gpucores": 25}),
            "c0,AMD MI300X,900,76:;",
        ),
    ];
    for (register, stem, cards, limits, record) in rows {
        check(
            registering(&format!("hami.io/node-{register}-register"), cards),
            pod(limits),
            both(stem, record),
        );
    }
}

#[test]
fn several_iluvatar_cards_come_with_all_their_cores() {
    check(
        registering("hami.io/node-BI-V150-register", &alike(2, json!({}))),
        pod(json!({"iluvatar.ai/BI-V150-vgpu": 2, "iluvatar.ai/BI-V150.vCore": 30})),
        both("BI-V150", "c1,BI-V150,16000,100:c0,BI-V150,16000,100:;"),
    );
}

#[test]
fn ascend_is_told_the_template_of_each_slice() {
    let slice = json!({"huawei.com/Ascend310P": 1, "huawei.com/Ascend310P-memory": 3073});
    check(
        registering(
            "hami.io/node-register-Ascend310P",
            &alike(2, json!({"devmem": 21527, "devcore": 8})),
        ),
        pod(json!([slice, {}, {"huawei.com/Ascend310P": 1}])),
        with(
            both("Ascend310P", "c1,Ascend310P,6144,0:;;c0,Ascend310P,21527,0:;"),
            json!({
                "huawei.com/Ascend310P": r#"[{"UUID":"c1","temp":"vir02","memory":6144},{"UUID":"c0","memory":21527}]"#,
                "predicate-time": "1700000000",
            }),
        ),
    );
}

#[test]
fn ascend_takes_any_size_only_on_nodes_with_its_soft_mode() {
    let register = alike(1, json!({"devmem": 21527, "devcore": 8}));
    let ascend = |name, soft: &str| {
        node(
            name,
            json!({"hami.io/node-register-Ascend310P": register, "hami-vnpu-core": soft}),
            json!({}),
        )
    };
    let limits = json!({"huawei.com/Ascend310P": 1, "huawei.com/Ascend310P-memory": 3072, "huawei.com/Ascend310P-core": 40});
    let soft = annotated(pod(limits), json!({"huawei.com/vnpu-mode": "hami-core"}));

    let written =
        Harness::new([ascend("a", ""), ascend("b", "true")]).submit(soft.clone()).unwrap();
    assert_eq!(written["hami.io/vgpu-node"], "b");
    assert_eq!(written["huawei.com/Ascend310P"], r#"[{"UUID":"c0","memory":3072,"core":40}]"#);
    let by_default = "vnpus: {hamiVnpuCore: true}";
    assert_eq!(
        Harness::configured(by_default, [ascend("a", "false"), ascend("b", "")])
            .node_of(soft.clone()),
        "b"
    );
    Harness::new([ascend("a", "")])
        .assert_rejects(soft, "in a sharing mode that it accepts (hami-core)");
}

fn cambricon() -> (Value, Value) {
    let capacity =
        json!({"cambricon.com/mlu.smlu.vcore": 200, "cambricon.com/mlu.smlu.vmemory": 180});
    let limits = json!({"cambricon.com/vmlu": 1, "cambricon.com/mlu.smlu.vmemory": 20, "cambricon.com/mlu.smlu.vcore": 25});
    (offering(capacity), pod(limits))
}

#[test]
fn cambricon_gets_its_profile_and_both_spellings_of_its_flag() {
    let (node, pod) = cambricon();
    let extra = json!({
        "CAMBRICON_DSMLU_PROFILE": "1_25_20",
        "CAMBRICON_DSMLU_ASSIGNED": "false",
        "CAMBRICON_DSMLU_ASSIGHED": "false",
    });
    check(node, pod, with(both("cambricon-mlu", "n-cambricon-mlu-1,MLU,5120,25:;"), extra));
}

#[test]
fn cambricon_has_served_a_pod_once_it_changes_either_flag() {
    let (node, pod) = cambricon();
    let mut harness = Harness::new([node]);
    let mut bound = annotated(pod.clone(), json!(harness.submit(pod).unwrap()));
    bound["spec"]["nodeName"] = json!("n");
    assert!(harness.translator.awaits_allocation(&slim(&bound)));
    for flag in ["CAMBRICON_DSMLU_ASSIGNED", "CAMBRICON_DSMLU_ASSIGHED"] {
        let served = annotated(bound.clone(), json!({flag: "true"}));
        assert!(!harness.translator.awaits_allocation(&slim(&served)));
    }
}

#[test]
fn each_device_takes_the_lock_that_its_plugin_reads() {
    let translator = translator("");
    for (kind, profile) in translator.profiles().iter().enumerate() {
        let grant = stowage_core::device::Grant {
            kind: stowage_core::device::KindId(kind),
            ..Default::default()
        };
        let placement = Placement { grants: vec![grant], ..Placement::default() };
        let locks = translator.locks(&placement);
        let locks: Vec<_> =
            locks.iter().map(|own| (&*own.key, own.names_pod, own.expires.as_secs())).collect();
        let expected = match &*profile.word {
            "MLU" => vec![("cambricon.com/dsmlu.lock", false, 120)],
            "GCU" | "Metax-GPU" | "Mthreads" | "kunlun" | "AWSNeuron" | "Enflame" => vec![],
            _ => vec![("hami.io/mutex.lock", true, 300)],
        };
        assert_eq!(locks, expected, "{}", profile.name);
    }
}

#[test]
fn mthreads_containers_share_one_card() {
    let slice =
        json!({"mthreads.com/vgpu": 1, "mthreads.com/sgpu-memory": 8, "mthreads.com/sgpu-core": 4});
    check(
        offering(json!({"mthreads.com/sgpu-core": 32, "mthreads.com/sgpu-memory": 192})),
        pod(json!([slice, slice])),
        json!({
            "hami.io/mthreads-vgpu-devices-allocated": "n-mthreads-1,Mthreads,4096,4:;n-mthreads-1,Mthreads,4096,4:;",
            "mthreads.com/gpu-index": "1",
            "mthreads.com/predicate-node": "n",
            "mthreads.com/predicate-time": NANOSECONDS,
        }),
    );
}

#[test]
fn several_mthreads_cards_are_entire_and_counted_in_an_annotation_even_without_the_webhook() {
    let mut harness = Harness::new([offering(
        json!({"mthreads.com/sgpu-core": 64, "mthreads.com/sgpu-memory": 384}),
    )]);
    let two = pod(json!({"mthreads.com/vgpu": 2}));
    assert_eq!(
        harness.record(two.clone()),
        "n-mthreads-3,Mthreads,49152,16:n-mthreads-2,Mthreads,49152,16:;"
    );
    let written = harness.submit_unreviewed(two).unwrap();
    assert_eq!(
        (&*written["mthreads.com/request-gpu-num"], &*written["mthreads.com/gpu-index"]),
        ("2", "1,0")
    );
}

#[test]
fn entire_cards_are_recorded_under_made_up_ids() {
    let one = json!({"metax-tech.com/gpu": 1});
    check(
        offering(json!({"metax-tech.com/gpu": 2})),
        pod(json!([one, one])),
        both("metax-gpu", "n-metax-1,Metax-GPU,65536,100:;n-metax-0,Metax-GPU,65536,100:;"),
    );
    check(
        offering(json!({"enflame.com/gcu": 1})),
        pod(json!({"enflame.com/gcu": 1})),
        both("enflame-gcu", "n-GCU-0,GCU,100,100:;"),
    );
    check(
        offering(json!({"kunlunxin.com/xpu": 8})),
        pod(json!({"kunlunxin.com/xpu": 2})),
        json!({
            "hami.io/kunlun-allocated": "n-kunlun-0,kunlun,98304,100:n-kunlun-1,kunlun,98304,100:;",
            "BAIDU_COM_DEVICE_IDX": "0,1",
        }),
    );
}

#[test]
fn metax_gets_a_list_of_shares_for_each_container() {
    let register = r#"[{"uuid":"GPU-a","model":"C500","totalDevCount":16,"totalCompute":100,"totalVRam":65536,"healthy":true}]"#;
    let share =
        json!({"metax-tech.com/sgpu": 1, "metax-tech.com/vcore": 60, "metax-tech.com/vmemory": 4});
    let extra = json!({
        "metax-tech.com/gpu-devices-allocated": r#"[[],[{"uuid":"GPU-a","compute":60,"vRam":4096}]]"#,
        "metax-tech.com/predicate-time": NANOSECONDS,
    });
    check(
        registering("metax-tech.com/node-gpu-devices", register),
        pod(json!([{}, share])),
        with(both("metax-sgpu", ";GPU-a,Metax-SGPU,4096,60:;"), extra),
    );
}

#[test]
fn enflame_is_told_each_containers_partition() {
    let table = r#"{"devices":[{"index":"2","minor":"5","capacity":6}],"profiles":{"1g.6gb":"0","3g.20gb":"1","6g.40gb":"2"}}"#;
    check(
        registering("enflame.com/gcu-drs-capacity", table),
        pod(json!({"enflame.com/drs-gcu": 3})),
        json!({
            "hami.io/enflame-vgpu-devices-allocated": "n-enflame-drs-2,Enflame,20480,50:;",
            "enflame.com/gcu-assigned": "false",
            "enflame.com/gcu-assigned-time": NANOSECONDS,
            "enflame.com/gcu-assigned-id": "2",
            "enflame.com/gcu-assigned-index": "2",
            "enflame.com/gcu-assigned-minor": "5",
            "enflame.com/gcu-request-size": "3",
            "assigned-containers": r#"{"main":{"allocated":false,"request":3,"profileID":"1","profileName":"3g.20gb"}}"#,
        }),
    );
}

#[test]
fn neuron_is_told_devices_or_cores() {
    let node = || offering(json!({"aws.amazon.com/neuron": 2, "aws.amazon.com/neuroncore": 4}));
    let common = json!({"NEURON_ALLOCATED": "false", "NEURON_ALLOC_TIME": NANOSECONDS, "aws.amazon.com/predicate-node": "n"});
    let record = "hami.io/aws-neuron-devices-allocated";
    let device = json!({record: "n-AWSNeuron-1,AWSNeuron,0,3:;", "AWS_NEURON_IDS": "1"});
    check(node(), pod(json!({"aws.amazon.com/neuron": 1})), with(device, common.clone()));
    let core = json!({
        record: "n-AWSNeuron-1,AWSNeuron,0,1:;",
        "AWS_NEURON_IDS": "2",
        "NEURON_RESOURCE_TYPE": "aws.amazon.com/neuroncore",
    });
    check(node(), pod(json!({"aws.amazon.com/neuroncore": 1})), with(core, common));
}

#[test]
fn a_plain_plugins_devices_are_given_out_by_count() {
    let translator = translator("");
    let by_count = translator.profiles().iter().filter(|profile| !profile.units.count_in_slots);
    for count in by_count.map(|profile| &profile.resources.count) {
        let mut harness = Harness::new([offering(json!({count: 4}))]);
        // Another scheduler leaves no record.
        harness.running("n", pod(json!({count: 2})));
        harness.submit(pod(json!({count: 2}))).unwrap();
        harness.assert_rejects(pod(json!({count: 2})), "the most free is 0");
    }
}

#[test]
fn records_that_a_pod_came_with_are_wiped() {
    let forged = [
        "hami.io/vgpu-mig-allocations",
        "hami.io/dcu-devices-allocated",
        "CAMBRICON_DSMLU_ASSIGNED",
    ];
    let annotations = forged.iter().map(|key| (*key, "false")).collect();
    let mut harness = Harness::new([nvidia_node(alike(1, json!({})))]);
    let written =
        harness.submit(annotated(pod(json!({"nvidia.com/gpu": 1})), annotations)).unwrap();
    assert_eq!(forged.map(|key| &*written[key]), ["", "", ""]);
}

#[test]
fn a_capacity_that_no_node_has_closes_the_cards() {
    let mut harness = Harness::new([offering(json!({"metax-tech.com/gpu": "1E"}))]);
    harness.assert_rejects(pod(json!({"metax-tech.com/gpu": 1})), "which no node has");
}
