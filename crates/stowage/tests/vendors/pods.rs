//! A pod for each vendor, from its manifest to its allocation record, on the nodes of `examples`.

use std::fs;

use serde_json::{Value, json};

use crate::examples::{nodes, outcomes};

const POLICY_ONLY: &str = "scheduling: {preemption: true}";

/// What becomes of a pod with these limits and annotations.
fn outcome(limits: &Value, annotations: &Value, nodes: &str, config: &str) -> String {
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "p", "annotations": annotations},
        "spec": {"containers": [{"name": "main", "resources": {"limits": limits}}]},
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, pod.to_string()).unwrap();
    outcomes(file.path(), nodes, config).concat()
}

#[test]
fn a_pod_of_each_vendor_gets_what_it_asks_for() {
    let cases = [
        (
            json!({"huawei.com/Ascend910B4": 1, "huawei.com/Ascend910B4-memory": 9000}),
            json!({}),
            "a1,Ascend910B4,16384,0:;",
        ),
        (json!({"birentech.com/gpu": 1}), json!({}), "b0,Biren,0,0:;"),
        (
            json!({"enflame.com/gcu": 3}),
            json!({}),
            "enflame-GCU-2,GCU,100,100:enflame-GCU-1,GCU,100,100:enflame-GCU-0,GCU,100,100:;",
        ),
        (json!({"enflame.com/drs-gcu": 6}), json!({}), "enflame-enflame-drs-1,Enflame,40960,100:;"),
        (
            json!({"hygon.com/dcunum": 1, "hygon.com/dcumem": 700, "hygon.com/dcucores": 5}),
            json!({"hygon.com/use-dcutype": "k100"}),
            "d1,DCU,700,5:;",
        ),
        (
            json!({"kunlunxin.com/vxpu": 1, "kunlunxin.com/vxpu-memory": 40000}),
            json!({}),
            "x0,XPU,49152,50:;",
        ),
        (
            json!({"metax-tech.com/gpu": 2}),
            json!({}),
            "metax-metax-1,Metax-GPU,65536,100:metax-metax-0,Metax-GPU,65536,100:;",
        ),
        (
            json!({"metax-tech.com/sgpu": 1, "metax-tech.com/vmemory": 9, "metax-tech.com/vcore": 15}),
            json!({"metax-tech.com/use-gpuuuid": "s2"}),
            "s2,Metax-SGPU,9216,15:;",
        ),
        (
            json!({"cambricon.com/vmlu": 1, "cambricon.com/mlu.smlu.vmemory": 8}),
            json!({}),
            "mlu-cambricon-mlu-0,MLU,2048,100:;",
        ),
        (
            json!({"nvidia.com/gpumem-percentage": 10, "nvidia.com/gpucores": 5}),
            json!({"nvidia.com/use-gputype": "V100"}),
            "g1,NVIDIA,4000,5:;",
        ),
        (
            json!({"nvidia.com/gpu": 1, "nvidia.com/gpumem": 500}),
            json!({"nvidia.com/vgpu-mode": "mig"}),
            "m0,NVIDIA,9984,15:;",
        ),
    ];
    let nodes = nodes().to_string();
    for (limits, annotations, record) in cases {
        assert_eq!(outcome(&limits, &annotations, &nodes, POLICY_ONLY), record, "{limits}");
    }
}

#[test]
fn a_pod_with_other_resource_names_runs_once_the_config_has_them() {
    let limits = json!({
        "cambricon.com/vmlu": 1,
        "cambricon.com/mlu590.smlu.vmemory": 3,
        "cambricon.com/mlu590.smlu.vcore": 45,
    });
    let waits = outcome(&limits, &json!({}), &nodes().to_string(), POLICY_ONLY);
    assert!(waits.starts_with("waiting") && waits.contains("mlu590.smlu.vcore"), "{waits}");

    let config = "cambricon:
  resourceMemoryName: cambricon.com/mlu590.smlu.vmemory
  resourceCoreName: cambricon.com/mlu590.smlu.vcore";
    let nodes = nodes().to_string().replace("/mlu.smlu", "/mlu590.smlu");
    assert_eq!(outcome(&limits, &json!({}), &nodes, config), "mlu-cambricon-mlu-0,MLU,768,45:;");
}
