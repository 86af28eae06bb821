//! HAMi's device config in all its shapes, and what is said about a faulty one.

use stowage_api::Profile;

use crate::harness::load;
use crate::reference;

/// Some of our defaults, under the keys that HAMi's config has for them.
const SOME_DEFAULTS: &str = "
nvidia: {resourceMemoryName: nvidia.com/gpumem, defaultGPUNum: 1, defaultCores: 0, memoryFactor: 1}
amd: {resourceCoreName: amd.com/gpucores}
hygon: {resourceCountName: hygon.com/dcunum}
kunlun: {resourceVMemoryName: kunlunxin.com/vxpu-memory}
metax: {resourceVCountName: metax-tech.com/sgpu, sgpuTopologyAware: false}
vnpus: {hamiVnpuCore: false}
";

fn profiles(config: &str) -> Vec<Profile> {
    load(config, &[]).unwrap().0
}

fn named(config: &str, name: &str) -> Option<Profile> {
    profiles(config).into_iter().find(|profile| profile.name == name)
}

#[test]
fn built_in_profiles_equal_hamis_default_config() {
    for config in
        [SOME_DEFAULTS.to_owned()].into_iter().chain(reference::read("device-config.yaml"))
    {
        let (configured, built_in) = (profiles(&config), profiles(""));
        assert_eq!(configured.len(), built_in.len());
        configured.iter().zip(&built_in).for_each(|(one, other)| assert_eq!(one, other));
    }
}

#[test]
fn older_shapes_are_read() {
    let config = "
nvidia:
  defaultMemory: 512
  disableCoreLimit: false
  knownMigGeometries: [{models: [A30], allowedGeometries: [[{name: 1g.6gb, memory: 6144, count: 4}]]}]
iluvatar: {resourceCountName: iluvatar.ai/vgpu, resourceMemoryName: iluvatar.ai/vcuda-memory}
enflame: {resourceNameVGCU: example.com/gcu, resourceNameVGCUPercentage: enflame.com/vgcu-percentage}
vnpus:
  - chipName: 910B
    commonWord: Ascend910B
    resourceName: huawei.com/Ascend910B
    resourceMemoryName: huawei.com/Ascend910B-memory
    memoryAllocatable: 65536
    templates: [{name: half, memory: 32768, aiCore: 10, aiCPU: 3}]
";
    assert_eq!(named(config, "nvidia").unwrap().defaults.memory, 512);
    assert_eq!(named(config, "enflame-drs").unwrap().resources.count, "example.com/gcu");
    let chip = named(config, "Ascend910B").unwrap();
    assert_eq!(chip.inventory.annotation.unwrap(), "hami.io/node-register-Ascend910B");
    assert_eq!(chip.sizes.unwrap().round(1), 32768);
    assert_eq!(named(config, "Ascend310P"), None, "a list replaces the built-in chips");
}

#[test]
fn each_profile_takes_only_its_own_keys_of_a_shared_section() {
    let config = "
metax: {resourceCountName: example.com/a, resourceVCountName: example.com/b}
enflame: {resourceNameVGCU: example.com/old, resourceNameDRSGCU: example.com/c}
mydevice: {resourceCountName: example.com/d, resourceMemoryName: '', someKeyOfAPlugin: 1}
someNewVendor: {resourceCountName: example.com/e}
scheduling: {preemption: false}
";
    let counts = ["metax-gpu", "metax-sgpu", "enflame-drs", "mydevice"]
        .map(|name| named(config, name).unwrap().resources.count);
    assert_eq!(counts, ["example.com/a", "example.com/b", "example.com/c", "example.com/d"]);
    assert_eq!(named(config, "mydevice").unwrap().resources.memory.unwrap(), "myvendor.com/devmem");
}

#[test]
fn a_fault_names_the_file_the_key_and_the_likely_fix() {
    for (config, expected) in [
        ("# nothing", "the config is empty"),
        ("nvidia: {}\nhygon:", "the config is empty"),
        ("kind: ConfigMap\ndata: {a: b}", "give a ConfigMap's value"),
        ("nvidea: {defaultCores: 1}", "unknown section `nvidea`: did you mean `nvidia`?"),
        ("ascend: {hamiVnpuCore: true}", "unknown section `ascend`: did you mean `vnpus`?"),
        (
            "nvidia: {defaultGpuNum: 1}",
            "nvidia: unknown key `defaultGpuNum`: did you mean `defaultGPUNum`?",
        ),
        (
            "hygon: {resourceCoresName: a/b}",
            "hygon: unknown key `resourceCoresName`: did you mean `resourceCoreName`?",
        ),
        (
            "vnpus: {configs: [{commonWord: A, superpod: true}]}",
            "vnpus.configs[0]: unknown key `superpod`: did you mean `superPod`?",
        ),
        ("scheduling: {preemtion: true}", "unknown field `preemtion`: did you mean `preemption`?"),
        ("nvidia: {memoryFactor: lots}", "nvidia.memoryFactor: invalid type"),
        (
            "nvidia: {gpuCorePolicy: forse}",
            "nvidia.gpuCorePolicy: unknown variant `forse`: did you mean `force`?",
        ),
        ("nvidia: [1]", "nvidia: must be a map"),
        ("iluvatars: {commonWord: A}", "iluvatars: must be a list"),
        ("iluvatars: [{chipName: A}]", "iluvatars[0]: add `commonWord`"),
        ("vnpus: [{commonWord: New}]", "vnpus[0]: add `memoryAllocatable`"),
        ("hygon: {resourceCountName: dcu}", "hygon.resourceCountName: \"dcu\" needs a domain"),
        (
            "hygon: {resourceCountName: nvidia.com/gpu}",
            "hygon.resourceCountName: nvidia.com/gpu would belong to both nvidia and hygon",
        ),
    ] {
        let message = load(config, &[]).unwrap_err();
        assert!(message.starts_with("config.yaml") && message.contains(expected), "{message}");
    }
}
