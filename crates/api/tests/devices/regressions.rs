//! Faults that HAMi has had, and that must not come back with us.

use std::time::Duration;

use serde_json::{Value, json};
use stowage_api::objects::{Object, ObjectKind};
use stowage_core::{Action, Event, Scheduler};

use crate::harness::*;

fn slice(memory: u32) -> Value {
    json!({"nvidia.com/gpu": 1, "nvidia.com/gpumem": memory})
}

fn harness(count: usize) -> Harness {
    Harness::new([nvidia_node(alike(count, json!({})))])
}

#[test]
fn containers_with_and_without_cards_keep_their_slots() {
    let mut pod = pod(json!([{}, slice(100), {}, slice(200), {}]));
    pod["spec"]["initContainers"] = json!([{"name": "setup"}]);
    assert_eq!(harness(1).record(pod), ";;c0,NVIDIA,100,0:;;c0,NVIDIA,200,0:;;");
}

#[test]
fn a_pod_without_cores_stays_off_a_card_whose_cores_are_gone() {
    let mut harness = harness(1);
    harness.submit(pod(json!({"nvidia.com/gpumem": 100, "nvidia.com/gpucores": 100}))).unwrap();
    harness.assert_rejects(pod(slice(100)), "out of cores");
}

#[test]
fn no_device_that_registers_gives_out_an_unhealthy_card() {
    let translator = translator("");
    for profile in translator.profiles().iter().filter(|profile| !profile.units.count_in_slots) {
        let Some(key) = &profile.inventory.annotation else { continue };
        let register = alike(2, json!({"devmem": 98304, "health": false}));
        let mut harness = Harness::new([node("n", json!({key: register}), json!({}))]);
        harness.assert_rejects(pod(json!({&profile.resources.count: 1})), "unhealthy");
    }
}

#[test]
fn both_lists_of_a_filter_apply_and_a_blank_one_is_none() {
    let register = cards(["A100", "A10", "A30"].map(|model| json!({"type": model})));
    for (filters, expected) in [
        (json!({"nvidia.com/use-gputype": "A100,A30", "nvidia.com/nouse-gputype": "A30"}), "0"),
        (json!({"nvidia.com/use-gpuuuid": "c1,c2", "nvidia.com/nouse-gpuuuid": "c2"}), "1"),
        (
            json!({"nvidia.com/use-gputype": "", "nvidia.com/nouse-gputype": " ", "nvidia.com/use-gpuuuid": ","}),
            "2",
        ),
    ] {
        assert_eq!(
            Harness::new([nvidia_node(register.clone())])
                .indexes(annotated(pod(slice(1)), filters)),
            expected
        );
    }
}

#[test]
fn no_percentage_comes_to_zero_which_would_mean_no_limit() {
    let percent =
        |percent| pod(json!({"nvidia.com/gpu": 1, "nvidia.com/gpumem-percentage": percent}));
    assert_eq!(harness(1).record(percent(0)), "c0,NVIDIA,16000,100:;");
    assert_eq!(
        Harness::new([nvidia_node(alike(1, json!({"devmem": 50})))]).record(percent(1)),
        "c0,NVIDIA,1,0:;"
    );
}

#[test]
fn scaled_memory_does_not_wrap_around() {
    let mut harness =
        Harness::configured("nvidia: {memoryFactor: 1024}", [nvidia_node(alike(1, json!({})))]);
    harness.assert_rejects(pod(slice(4_194_305)), "4,294,968,320 MiB");
}

#[test]
fn a_quota_of_zero_admits_nothing() {
    let mut harness = harness(1);
    harness.limit(json!({"limits.nvidia.com/gpumem": 0}));
    harness.assert_rejects(pod(slice(1)), "its cap is 0");
}

#[test]
fn quota_is_charged_once_however_often_a_pod_is_tried_and_comes_back_when_its_bind_fails() {
    let translator = translator("");
    let mut scheduler = Scheduler::new(translator.catalog(), translator.settings());
    let quota = json!({"metadata": {"namespace": "team", "name": "cap"}, "spec": {"hard": {"limits.nvidia.com/gpumem": 1000}}});
    for (kind, object) in
        [(ObjectKind::Node, nvidia_node(alike(1, json!({})))), (ObjectKind::ResourceQuota, quota)]
    {
        scheduler.handle(translator.event(&Object::read(kind, object).unwrap()));
    }
    for attempt in 0..4 {
        scheduler.handle(translator.pod(&slim(&pod(slice(1000))), LIVE));
        let now = Duration::from_secs(600 * attempt);
        let actions =
            [now, now + Duration::from_secs(300)].map(|at| scheduler.step(at, 100)).concat();
        assert!(actions.iter().any(|action| matches!(action, Action::Bind { .. })), "{actions:?}");
        scheduler.handle(translator.pod(&slim(&pod(slice(1000))), LIVE));
        scheduler.handle(Event::BindRefused { uid: "p".into(), message: "conflict".into() });
    }
}

#[test]
fn a_chip_is_not_mistaken_for_one_whose_name_starts_alike() {
    let register = alike(1, json!({"type": "Ascend910B4-1", "devmem": 65536}));
    let mut harness = Harness::new([node(
        "n",
        json!({"hami.io/node-register-Ascend910B4-1": register}),
        json!({}),
    )]);
    harness.assert_rejects(pod(json!({"huawei.com/Ascend910B4": 1})), "no Ascend910B4 card");
}

#[test]
fn memory_is_scaled_before_it_is_rounded_to_a_template() {
    let config = "vnpus: [{commonWord: Ascend910A, memoryFactor: 1000}]";
    let register = json!({"hami.io/node-register-Ascend910A": alike(1, json!({"devmem": 32768}))});
    let mut harness = Harness::configured(config, [node("n", register, json!({}))]);
    let limits = json!({"huawei.com/Ascend910A": 1, "huawei.com/Ascend910A-memory": 3});
    assert_eq!(harness.record(pod(limits)), "c0,Ascend910A,4369,0:;");
}
