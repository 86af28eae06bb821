//! What the webhook adds and refuses for each vendor.

use serde_json::{Value, json};

use crate::harness::*;

fn admitted(config: &str, pod: Value) -> Value {
    admit(&translator(config), pod).unwrap()
}

#[test]
fn limits_are_filled_in_and_rounded() {
    let translator = translator("");
    for (limits, changes) in [
        (json!({"amd.com/gpucores": 5}), json!({"amd.com/gpu": "1"})),
        (json!({"koordinator.sh/gpu": 200}), json!({"nvidia.com/gpu": "2"})),
        (
            json!({"huawei.com/Ascend910C": 1}),
            json!({"huawei.com/Ascend910C": "2", "huawei.com/Ascend910C-memory": "65536"}),
        ),
        (json!({"iluvatar.ai/MR-V50-vgpu": 3}), json!({"iluvatar.ai/MR-V50.vCore": "300"})),
        (
            json!({"mthreads.com/vgpu": 1, "mthreads.com/sgpu-core": 4}),
            json!({"mthreads.com/sgpu-core": "16", "mthreads.com/sgpu-memory": "96"}),
        ),
        (
            json!({"mthreads.com/vgpu": 2, "mthreads.com/sgpu-memory": 3}),
            json!({"mthreads.com/sgpu-core": "32", "mthreads.com/sgpu-memory": "192"}),
        ),
        (
            json!({"kunlunxin.com/vxpu": 1, "kunlunxin.com/vxpu-memory": 5}),
            json!({"kunlunxin.com/vxpu-memory": "24576"}),
        ),
        (json!({"kunlunxin.com/vxpu": 1}), json!({})),
        (json!({"aws.amazon.com/neuroncore": 4}), json!({})),
        (json!({"enflame.com/gcu-memory": 20}), json!({})),
    ] {
        let mut expected = limits.clone();
        expected.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let pod = admit(&translator, pod(limits)).unwrap();
        assert_eq!(pod["spec"]["containers"][0]["resources"]["limits"], expected);
    }
}

#[test]
fn a_request_stays_equal_to_its_limit() {
    let mut pod = pod(json!({}));
    pod["spec"]["containers"][0]["resources"]["requests"] =
        json!({"huawei.com/Ascend310P": "1", "huawei.com/Ascend310P-memory": "5"});
    let both = json!({"huawei.com/Ascend310P": "1", "huawei.com/Ascend310P-memory": "3072"});
    assert_eq!(
        admitted("", pod)["spec"]["containers"][0]["resources"],
        json!({"limits": both, "requests": both})
    );
}

#[test]
fn what_a_device_cannot_give_is_refused_with_the_cause() {
    let translator = translator("");
    let ascend = |count, memory, cores| {
        pod(
            json!({"huawei.com/Ascend310P": count, "huawei.com/Ascend310P-memory": memory, "huawei.com/Ascend310P-core": cores}),
        )
    };
    let metax = |count, key: &str, value| {
        annotated(
            pod(json!({"metax-tech.com/sgpu": count})),
            json!({format!("metax-tech.com/sgpu-{key}"): value}),
        )
    };
    for (pod, cause) in [
        (ascend(1, 24577, 0), "a card has 24,576 MiB"),
        (ascend(1, 100, 5), "cores need the annotation `huawei.com/vnpu-mode: hami-core`"),
        (ascend(2, 100, 0), "several cards can only be had entire"),
        (pod(json!({"huawei.com/Ascend910C": 3})), "must be 1 or even"),
        (pod(json!({"mthreads.com/vgpu": 0})), "must be more than 0"),
        (
            pod(json!({"mthreads.com/vgpu": 1, "mthreads.com/sgpu-memory": 5})),
            "one of 2, 4, 8, 16, 32, 64, 96",
        ),
        (metax(1, "qos-policy", "fair"), "not one of best-effort, fixed-share, burst-share"),
        (metax(1, "app-class", "batch"), "not online or offline"),
        (metax(2, "app-class", "online"), "one card, not 2"),
        (pod(json!({"enflame.com/drs-gcu": 0})), "must be more than 0"),
        (pod(json!({"enflame.com/gcu-memory": 0})), "must be more than 0"),
        (pod(json!({"enflame.com/gcu-core": 101})), "between 1 and 100"),
        (pod(json!({"aws.amazon.com/neuron": "500m"})), "must be an integer"),
        (pod(json!({"aws.amazon.com/neuroncore": 3})), "at most 2, or a multiple"),
        (pod(json!({"amd.com/gpu": 1, "amd.com/gpucores": 0})), "must be more than 0"),
        (pod(json!({"nvidia.com/gpu": 1, "nvidia.com/gpucores": -5})), "negative"),
        (pod(json!({"enflame.com/vgcu": 1})), "replaced by DRS"),
        (pod(json!({"iluvatar.ai/vgpu": 1})), "name the chip"),
    ] {
        let message = admit(&translator, pod).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_retired_resource_that_slips_past_the_webhook_waits_with_the_cause() {
    let message =
        Harness::new([]).submit_unreviewed(pod(json!({"enflame.com/vgcu": 1}))).unwrap_err();
    assert!(message.contains("replaced by DRS"), "{message}");
}

#[test]
fn annotations_that_plugins_read_are_added() {
    let annotations = |pod| admitted("", pod)["metadata"]["annotations"].clone();
    let metax = || pod(json!({"metax-tech.com/sgpu": 1}));
    assert_eq!(annotations(metax()), json!({"metax-tech.com/sgpu-qos-policy": "best-effort"}));
    let online = json!({"metax-tech.com/sgpu-app-class": "online"});
    assert_eq!(annotations(annotated(metax(), online.clone())), online);
    assert_eq!(
        annotations(pod(json!({"mthreads.com/vgpu": 2}))),
        json!({"mthreads.com/request-gpu-num": "2"})
    );
}

#[test]
fn environment_and_runtime_class_follow_the_config() {
    let env = |pod: &Value| [0, 1].map(|at| pod["spec"]["containers"][at]["env"].clone());
    let config = "nvidia: {overwriteEnv: true, gpuCorePolicy: force, runtimeClassName: nvidia}";
    let nvidia = admitted(config, pod(json!([{"nvidia.com/gpu": 1}, {}])));
    let policy = "GPU_CORE_UTILIZATION_POLICY";
    assert_eq!(
        env(&nvidia),
        [json!({policy: "force"}), json!({policy: "force", "NVIDIA_VISIBLE_DEVICES": "none"})]
    );
    assert_eq!(nvidia["spec"]["runtimeClassName"], "nvidia");

    let config = "vnpus: [{commonWord: Ascend910A, overwriteEnv: true}, {commonWord: Ascend310P, overwriteEnv: true}]";
    let ascend = admitted(config, pod(json!([{"huawei.com/Ascend310P": 1}, {}])));
    assert_eq!(env(&ascend), [Value::Null, json!({"ASCEND_VISIBLE_DEVICES": ""})]);

    let iluvatar = admitted("", pod(json!([{}, {"iluvatar.ai/MR-V50-vgpu": 1}])));
    assert_eq!(env(&iluvatar), [Value::Null, json!({"SOL_CONTINER_NAME": "main-1"})]);
}
