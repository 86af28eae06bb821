//! HAMi's example pods, unchanged and under its default config and policies, on a node of each
//! vendor's. They are in the reference data; `pods` has the same test with pods of our own.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use stowage_skip::reference_data;

use crate::stowage;

const AVOIDED_GPU: &str = "GPU-03f69c50-207a-2038-9b45-23cac89cb67d";
const WANTED_SGPU: &str = "GPU-36beae85-c835-6b14-6ab2-02671837a59c";
const WANTED_DCU: &str = "DCU-TPXS320016070601";

/// Each file, and for each of its pods the record that it gets or what it waits for.
fn expectations() -> Vec<(&'static str, Vec<String>)> {
    let one = |record: &str| vec![record.to_owned()];
    let two_entire =
        |a: &str, b: &str| vec![format!("{a},NVIDIA,40000,100:{b},NVIDIA,40000,100:;")];
    let sgpu = |share: &str| vec![format!("s4,Metax-SGPU,{share}:;")];
    let entire_sgpu = |ids: &[&str]| {
        vec![ids.iter().map(|id| format!("{id},Metax-SGPU,65536,100:")).collect::<String>() + ";"]
    };
    let metax = || one("metax-metax-1,Metax-GPU,65536,100:;");
    vec![
        ("ascend/job-310P", one("a1,Ascend310P,3072,0:;")),
        ("ascend/job-910A", one("a1,Ascend910A,2184,0:;")),
        ("ascend/job-910B2", one("a1,Ascend910B2,8192,0:;")),
        ("ascend/job-910B3", one("a1,Ascend910B3,16384,0:;")),
        ("ascend/job-910B4", one("a1,Ascend910B4,8192,0:;")),
        ("ascend/job-910C", one("a1,Ascend910C,16384,0:a0,Ascend910C,16384,0:;")),
        ("biren/default_use", one("b0,Biren,0,0:;")),
        (
            "enflame/gcu_use",
            [
                "enflame-GCU-2,GCU,100,100:;",
                "enflame-GCU-1,GCU,100,100:enflame-GCU-0,GCU,100,100:;",
            ]
            .map(String::from)
            .into(),
        ),
        (
            "enflame/vgcu_use",
            ["1,Enflame,6144,17", "0,Enflame,20480,50", "1,Enflame,20480,50"]
                .map(|own| format!("enflame-enflame-drs-{own}:;"))
                .into(),
        ),
        ("hygon/default_use", one("DCU-TPXS320010040501,DCU,2000,60:;")),
        ("hygon/specify_card_type_not_use", one("DCU-TPXS320010040501,DCU,2000,60:;")),
        ("hygon/specify_card_type_to_use", one("d1,DCU,2000,60:;")),
        ("hygon/specify_uuid_not_use", one("d1,DCU,2000,60:;")),
        ("hygon/specify_uuid_to_use", one(&format!("{WANTED_DCU},DCU,2000,60:;"))),
        ("hygon/use_exclusive_card", one("DCU-TPXS320010040501,DCU,32000,100:d1,DCU,32000,100:;")),
        ("kunlun/allocate_exclusive", one("x0,XPU,98304,100:;")),
        ("kunlun/default_use", one("x0,XPU,24576,25:;")),
        ("metax/gpu/binpack", metax()),
        ("metax/gpu/default_use", metax()),
        ("metax/gpu/spread", metax()),
        ("metax/sgpu/allocate_exclusive", entire_sgpu(&["s4"])),
        ("metax/sgpu/allocate_specific_gpu", one(&format!("{WANTED_SGPU},Metax-SGPU,4096,60:;"))),
        ("metax/sgpu/allocate_specific_qos", sgpu("4096,60")),
        ("metax/sgpu/allocate_vmemory_MiB", sgpu("2048,60")),
        ("metax/sgpu/default_use", sgpu("4096,60")),
        ("metax/sgpu/enable_topology_aware", entire_sgpu(&["s3", "s2", "s1", WANTED_SGPU])),
        ("metax/sgpu/multi-containers", one("s4,Metax-SGPU,4096,60:;s3,Metax-SGPU,8192,30:;")),
        ("metax/sgpu/offline", sgpu("4096,60")),
        ("metax/sgpu/online", sgpu("4096,0")),
        ("mlu/allocate_whole", one("mlu-cambricon-mlu-0,MLU,23040,100:;")),
        // It names the resources of the MLU370, which HAMi's default config does not.
        ("mlu/default_use", one("waits for cambricon.com/mlu370.smlu.vcore")),
        ("nvidia/default_use", one(&format!("{AVOIDED_GPU},NVIDIA,3000,30:;"))),
        ("nvidia/default_use_legacy", two_entire(AVOIDED_GPU, "g2")),
        ("nvidia/dynamic_mig_example", one("m0,NVIDIA,9984,15:m0,NVIDIA,9984,15:;")),
        // An instance that was cut beforehand is a plain resource.
        ("nvidia/mig_example", one("")),
        ("nvidia/specify_card_type_to_use", two_entire("g1", "g0")),
        ("nvidia/specify_scheduling_policy", one(&format!("{AVOIDED_GPU},NVIDIA,40000,100:;"))),
        ("nvidia/specify_uuid_not_use", two_entire("g2", "g1")),
        (
            "nvidia/use_as_normal",
            [AVOIDED_GPU, "g2"].map(|id| format!("{id},NVIDIA,40000,100:;")).into(),
        ),
        ("nvidia/use_exclusive_card", two_entire(AVOIDED_GPU, "g2")),
        (
            "nvidia/use_sharing_card",
            vec![format!("{AVOIDED_GPU},NVIDIA,16000,60:;"), "g2,NVIDIA,24000,40:;".to_owned()],
        ),
    ]
}

pub fn nodes() -> Value {
    let node = |name: &str, annotations: Value, capacity: Value| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "annotations": annotations}, "status": {"capacity": capacity}});
    let listing = |name, key: &str, cards: String| node(name, json!({key: cards}), json!({}));
    let text = |memory: u32, cards: &[(&str, &str)]| {
        cards
            .iter()
            .map(|(id, model)| format!("{id},10,{memory},100,{model},0,true:"))
            .collect::<String>()
    };
    let gpus = [
        ("g0", "NVIDIA A100"),
        ("g1", "NVIDIA V100"),
        ("g2", "NVIDIA L40"),
        (AVOIDED_GPU, "NVIDIA L40"),
    ];
    let places: Value = (0..7).map(|start| json!({"start": start, "size": 1})).collect();
    let mig = json!([{
        "id": "m0", "count": 7, "devmem": 81920, "devcore": 100, "type": "NVIDIA H100", "mode": "mig", "health": true,
        "migProfiles": [{"name": "1g.10gb", "memoryMB": 9984, "core": 15, "sliceCount": 1, "placements": places}],
    }]);
    let dcus =
        [(WANTED_DCU, "DCU-Z100"), ("d1", "DCU-K100_AI"), ("DCU-TPXS320010040501", "DCU-Z100")];
    let sgpus = [(WANTED_SGPU, 1), ("s1", 1), ("s2", 1), ("s3", 1), ("s4", 2)].map(|(id, zone)| {
        json!({"uuid": id, "totalDevCount": 16, "totalCompute": 100, "totalVRam": 65536, "healthy": true, "linkZone": zone})
    });
    let chips = ["310P", "910A", "910B2", "910B3", "910B4", "910C"].map(|chip| {
        (format!("hami.io/node-register-Ascend{chip}"), text(65536, &[("a0", chip), ("a1", chip)]))
    });
    let drs = json!({
        "devices": [{"index": "0", "minor": "0", "capacity": 6}, {"index": "1", "minor": "1", "capacity": 6}],
        "profiles": {"1g.6gb": "0", "3g.20gb": "1", "6g.40gb": "2"},
    });
    let items = [
        listing("nvidia", "hami.io/node-nvidia-register", text(40_000, &gpus)),
        listing("mig", "hami.io/node-nvidia-register", mig.to_string()),
        node("cut", json!({}), json!({"nvidia.com/mig-3g.20gb": 2})),
        node("ascend", chips.into_iter().collect(), json!({})),
        listing("biren", "hami.io/node-biren-register", text(32_000, &[("b0", "Biren")])),
        node(
            "enflame",
            json!({"enflame.com/gcu-drs-capacity": drs.to_string()}),
            json!({"enflame.com/gcu": 3}),
        ),
        listing("hygon", "hami.io/node-dcu-register", text(32_000, &dcus)),
        listing("kunlun", "hami.io/node-register-xpu", text(98_304, &[("x0", "XPU")])),
        node(
            "metax",
            json!({"metax-tech.com/node-gpu-devices": json!(sgpus).to_string()}),
            json!({"metax-tech.com/gpu": 2}),
        ),
        node(
            "mlu",
            json!({}),
            json!({"cambricon.com/vmlu": 100, "cambricon.com/mlu.smlu.vcore": 100, "cambricon.com/mlu.smlu.vmemory": 90}),
        ),
    ];
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

fn files_under(folder: &Path) -> BTreeSet<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| if path.is_dir() { files_under(&path) } else { [path].into() })
        .collect()
}

/// Each pod's record, or its message if it does not run.
pub fn outcomes(example: &Path, nodes: &str, config: &str) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("nodes.json"), nodes).unwrap();
    fs::write(folder.path().join("config.yaml"), config).unwrap();
    let arguments = [
        "simulate",
        "nodes.json",
        example.to_str().unwrap(),
        "--config",
        "config.yaml",
        "--node-scheduler-policy=binpack",
        "--gpu-scheduler-policy=spread",
        "-o",
        "json",
    ];
    let outcome: Value =
        serde_json::from_str(&stowage(folder.path(), &arguments).unwrap()).unwrap();
    let of_pod = |pod: &Value| {
        let mut annotations = pod["annotations"].as_object().unwrap().iter();
        let record =
            annotations.find(|(key, _)| key.starts_with("hami.io/") && key.ends_with("-allocated"));
        match pod["state"].as_str().unwrap() {
            "running" => record.map_or("", |(_, record)| record.as_str().unwrap()).to_owned(),
            state => format!("{state}: {}", pod["message"]),
        }
    };
    outcome["pods"].as_array().unwrap().iter().map(of_pod).collect()
}

#[test]
fn every_example_gets_what_it_asks_for() {
    let Some(hami) = reference_data("hami") else { return };
    let (config, nodes) =
        (fs::read_to_string(hami.join("device-config.yaml")).unwrap(), nodes().to_string());
    let mut untried = files_under(&hami.join("examples"));
    for (name, expected) in expectations() {
        let example = hami.join(format!("examples/{name}.yaml"));
        assert!(untried.remove(&example), "{name}");
        let outcomes = outcomes(&example, &nodes, &config);
        match expected[0].strip_prefix("waits for ") {
            Some(cause) => assert!(
                outcomes[0].starts_with("waiting") && outcomes[0].contains(cause),
                "{name}: {outcomes:?}"
            ),
            None => assert_eq!(outcomes, expected, "{name}"),
        }
    }
    assert_eq!(untried, BTreeSet::new());

    // The MLU370's example runs once the config and the node have its resource names.
    let [config, nodes] = [config, nodes].map(|text| text.replace("/mlu.smlu", "/mlu370.smlu"));
    let outcomes = outcomes(&hami.join("examples/mlu/default_use.yaml"), &nodes, &config);
    assert_eq!(outcomes, ["mlu-cambricon-mlu-0,MLU,5120,10:;"]);
}
