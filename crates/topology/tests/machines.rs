//! Captured machines, this machine, and small made-up ones with damage.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::Path;
use std::process::Command;

use stowage_skip::{reference_data, skip};
use stowage_topology::{Collector, Machine, Tick};
use tempfile::TempDir;

/// The heading and the rows of online CPUs, cell by cell.
fn online_rows(table: &str) -> Vec<Vec<String>> {
    let rows = table.lines().filter(|row| !row.ends_with("no"));
    rows.map(|row| row.split_whitespace().map(str::to_owned).collect()).collect()
}

#[test]
fn every_captured_machine_gives_its_known_answer() {
    let Some(folder) = reference_data("sysfs") else { return };
    // Archive; then CPUs, cores, sockets, NUMA nodes and accelerators.
    let captures = [
        ("x86_64-epyc_7451.tar.gz", [96, 48, 2, 8, 0]),
        ("x86_64-64cpu.tar.gz", [64, 32, 4, 3, 0]),
        ("ppc64-POWER7-64cpu.tar.gz", [64, 16, 16, 2, 0]),
        ("32intel64-2p8co2t+8ve.tar.bz2", [32, 16, 2, 2, 8]),
        ("20em64t-hybrid-1p6c2t+2ca4co1t.tar.bz2", [20, 14, 1, 1, 0]),
        ("offline-cpu0-node0.tar.bz2", [17, 17, 2, 1, 0]),
        ("128arm-2pa2n8cluster4co.tar.bz2", [128, 128, 2, 4, 0]),
        ("nvidia-dgx-gb10.tar.bz2", [20, 20, 1, 1, 0]),
    ];
    let unpacked = tempfile::tempdir().unwrap();
    for (archive, totals) in captures {
        let name = archive.split(".tar").next().unwrap();
        assert!(
            Command::new("tar")
                .arg("xf")
                .arg(folder.join(archive))
                .arg("-C")
                .arg(unpacked.path())
                .status()
                .unwrap()
                .success()
        );
        let machine = Machine::read(&unpacked.path().join(name)).unwrap();
        let json = machine.to_json();
        let groups = |key: &str| json["node_cpu_info"]["totalInfo"][key].as_object().unwrap().len();
        let (nodes, accelerators) = (machine.nodes.len(), machine.accelerators.len());
        assert_eq!(
            [
                machine.processors.len(),
                groups("coreToCPU"),
                groups("socketToCPU"),
                nodes,
                accelerators
            ],
            totals,
            "{name}"
        );

        let mut expected =
            online_rows(&fs::read_to_string(folder.join(format!("{name}.lscpu-e.txt"))).unwrap());
        if name == "nvidia-dgx-gb10" {
            // lscpu numbers the cores of each model from zero, so different cores share a number.
            expected.iter_mut().skip(1).for_each(|row| row[3] = row[0].clone());
        }
        assert_eq!(online_rows(&machine.to_lscpu()), expected, "{name}");
        if name.starts_with("32intel64") {
            let pages = serde_json::json!({"2048": {"numPages": 2048, "pageSize": 2048}, "1048576": {"pageSize": 1_048_576}});
            assert_eq!(json["node_numa_info"]["numaInfos"][1]["hugePages"], pages);
            assert_eq!(json["node_numa_info"]["memInfoMap"]["1"]["mem_total"], 49_519_964);
        }
    }
}

/// A server with two sockets, each of two NUMA nodes of two cores. The second threads of all cores
/// are numbered after the first ones, and CPU 15 is offline. With `masks` it has the files of an
/// old kernel: bit masks in place of lists, and no ids for caches.
fn two_socket_server(masks: bool) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    let write = |file: String, text: &str| {
        let file = root.path().join("sys").join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, format!("{text}\n")).unwrap();
    };
    // Writes the online CPUs of `cores` cores in a row, one of which is `core`.
    let write_cpus = |folder: &str, [list, mask]: [&str; 2], core: u32, cores: u32| {
        let cpus = (0..15_u32).filter(|cpu| cpu % 8 / cores == core / cores);
        if masks {
            let bits: u32 = cpus.map(|cpu| 1 << cpu).sum();
            write(format!("{folder}/{mask}"), &format!("00000000,{bits:08x}"));
        } else {
            let numbers = Vec::from_iter(cpus.map(|cpu| cpu.to_string()));
            write(format!("{folder}/{list}"), &numbers.join(","));
        }
    };
    write("devices/system/cpu/online".into(), "0-14");
    write("devices/system/cpu/present".into(), "0-15");
    for cpu in 0..15 {
        let (folder, core) = (format!("devices/system/cpu/cpu{cpu}"), cpu % 8);
        let topology = format!("{folder}/topology");
        write_cpus(&topology, ["thread_siblings_list", "thread_siblings"], core, 1);
        write_cpus(&topology, ["core_siblings_list", "core_siblings"], core, 4);
        let caches = [("1", "Data", 1), ("1", "Instruction", 1), ("3", "Unified", 2)];
        for (index, (level, kind, cores)) in caches.into_iter().enumerate() {
            let cache = format!("{folder}/cache/index{index}");
            write(format!("{cache}/level"), level);
            write(format!("{cache}/type"), kind);
            write_cpus(&cache, ["shared_cpu_list", "shared_cpu_map"], core, cores);
            if !masks {
                write(format!("{cache}/id"), &(core / cores).to_string());
            }
        }
    }
    for node in 0..4 {
        let folder = format!("devices/system/node/node{node}");
        write_cpus(&folder, ["cpulist", "cpumap"], 2 * node, 2);
        write(format!("{folder}/meminfo"), &format!("Node {node} MemTotal:  {} kB", 1000 + node));
        write(format!("{folder}/hugepages/hugepages-2048kB/nr_hugepages"), &node.to_string());
    }
    // A management chip's VGA controller, a GPU that calls itself one, and an accelerator.
    let devices = [("0x030000", "0x1a03"), ("0x030000", "0x10de"), ("0x120000", "0x19e5")];
    for (bus, (class, vendor)) in devices.into_iter().enumerate() {
        let files =
            [("class", class), ("vendor", vendor), ("device", "0x0001"), ("numa_node", "3")];
        for (file, text) in files {
            write(format!("bus/pci/devices/0000:0{bus}:00.0/{file}"), text);
        }
    }
    root
}

#[test]
fn a_two_socket_server_reads_the_same_from_lists_and_from_masks() {
    let table = "\
CPU NODE SOCKET CORE L1d:L1i:L3 ONLINE
  0    0      0    0 0:0:0         yes
  1    0      0    1 1:1:0         yes
  2    1      0    2 2:2:1         yes
  3    1      0    3 3:3:1         yes
  4    2      1    4 4:4:2         yes
  5    2      1    5 5:5:2         yes
  6    3      1    6 6:6:3         yes
  7    3      1    7 7:7:3         yes
  8    0      0    0 0:0:0         yes
  9    0      0    1 1:1:0         yes
 10    1      0    2 2:2:1         yes
 11    1      0    3 3:3:1         yes
 12    2      1    4 4:4:2         yes
 13    2      1    5 5:5:2         yes
 14    3      1    6 6:6:3         yes
 15    -      -    - -              no
";
    for masks in [false, true] {
        let machine = Machine::read(two_socket_server(masks).path()).unwrap();
        assert_eq!(machine.to_lscpu(), table, "masks: {masks}");
        let accelerators = machine.accelerators.iter().map(|own| (own.kind, own.node));
        assert_eq!(Vec::from_iter(accelerators), [("GPU", Some(3)), ("accelerator", Some(3))]);
        let numa = &machine.to_json()["node_numa_info"];
        assert_eq!(numa["numaInfos"][2]["hugePages"]["2048"]["numPages"], 2);
        assert_eq!(numa["memInfoMap"]["3"]["mem_total"], 1003);
    }
}

#[test]
fn this_machine_matches_lscpu() {
    let lscpu = Command::new("lscpu")
        .env("LC_ALL", "C")
        .arg("-e=CPU,NODE,SOCKET,CORE,CACHE,ONLINE")
        .output();
    let Ok(lscpu) = lscpu else { return skip("lscpu") };
    let ours = Machine::read(Path::new("/")).unwrap().to_lscpu();
    assert_eq!(online_rows(&ours), online_rows(&String::from_utf8(lscpu.stdout).unwrap()));
}

/// Two sockets in NUMA node 2, no caches, a node with only memory, and a GPU of unknown locality.
const ODD_MACHINE: [(&str, &str); 14] = [
    ("devices/system/cpu/online", "0-1"),
    ("devices/system/cpu/present", "0-2"),
    ("devices/system/cpu/cpu0/topology/core_cpus_list", "0"),
    ("devices/system/cpu/cpu0/topology/package_cpus", "1\0"),
    ("devices/system/cpu/cpu1/topology/thread_siblings", "2"),
    ("devices/system/cpu/cpu1/topology/core_siblings_list", "1"),
    ("devices/system/node/node2/cpulist", "0-1"),
    ("devices/system/node/node2/meminfo", "Node 2 MemTotal: 2097152 kB\nNode 2 SReclaimable: 7 kB"),
    ("devices/system/node/node5/cpumap", "0"),
    ("devices/system/node/node5/meminfo", "Node 5 MemTotal: 1048576 kB"),
    ("bus/pci/devices/0000:00:06.0/class", "0x030200"),
    ("bus/pci/devices/0000:00:06.0/vendor", "0x10de"),
    ("bus/pci/devices/0000:00:06.0/device", "0x2335"),
    ("bus/pci/devices/0000:00:06.0/numa_node", "-1"),
];

fn odd_machine() -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for (file, text) in ODD_MACHINE {
        let file = root.path().join("sys").join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    root
}

#[test]
fn what_a_machine_lacks_is_reported_as_unknown() {
    let machine = Machine::read(odd_machine().path()).unwrap();
    let tree = "\
unknown model: 2 sockets, 2 NUMA nodes, 2 cores, 2 CPUs
├─ socket 0
│  └─ NUMA node 2: 2.0 GiB
│     └─ core 0: CPU 0
├─ socket 1
│  └─ NUMA node 2: 2.0 GiB
│     └─ core 1: CPU 1
├─ NUMA node 5: 1.0 GiB
├─ NUMA node unknown
│  └─ GPU 0000:00:06.0 (10de:2335)
└─ offline: 2
";
    assert_eq!(machine.to_tree(), tree);
    assert_eq!(machine.to_json()["node_numa_info"]["memInfoMap"]["2"]["s_reclaimable"], 7);
}

#[test]
fn a_damaged_file_gives_less_or_a_named_error_and_never_other_cpus() {
    let sound = Machine::read(odd_machine().path()).unwrap();
    let layout = |machine: &Machine| {
        machine.processors.iter().map(|own| (own.cpu, own.core, own.socket)).collect::<Vec<_>>()
    };
    for (file, _) in ODD_MACHINE {
        for damage in [None, Some(&b""[..]), Some(b"\xff\xfe,-"), Some(b"0-99999999999")] {
            let root = odd_machine();
            let file = root.path().join("sys").join(file);
            damage.map_or_else(|| fs::remove_file(&file), |bytes| fs::write(&file, bytes)).unwrap();
            match Machine::read(root.path()) {
                Ok(machine) => assert_eq!(layout(&machine), layout(&sound), "{}", file.display()),
                Err(error) => assert_eq!(error.file.parent(), file.parent(), "{error}"),
            }
        }
    }
}

fn write(root: &TempDir, file: &str, text: &str) {
    fs::write(root.path().join("sys/devices/system").join(file), text).unwrap();
}

#[test]
fn a_tick_reads_the_cpus_again_only_when_they_have_changed() {
    let root = odd_machine();
    let mut collector = Collector::new(root.path().to_owned());
    assert!(matches!(collector.tick(), Tick::Changed));

    // A full read would fail on this.
    write(&root, "cpu/cpu1/topology/thread_siblings", "nonsense");
    write(&root, "node/node2/meminfo", "Node 2 MemTotal: 2097152 kB\nNode 2 MemFree: 9 kB");
    assert!(matches!(collector.tick(), Tick::Same));
    let json = collector.machine().unwrap().to_json();
    assert_eq!(json["node_numa_info"]["memInfoMap"]["2"]["mem_free"], 9);

    write(&root, "node/node5/meminfo", "Node 5 MemTotal: 5 kB");
    assert!(matches!(collector.tick(), Tick::Changed));
    write(&root, "cpu/online", "0");
    assert!(matches!(collector.tick(), Tick::Changed));
    assert_eq!(collector.machine().unwrap().offline.to_string(), "1-2");
}

#[test]
fn a_tick_that_fails_names_the_file_and_keeps_the_last_good_machine() {
    let damages =
        [("cpu/online", true), ("node/node2/cpulist", false), ("node/node2/meminfo", false)];
    for (file, is_cpu_step) in damages {
        let root = odd_machine();
        let sound = fs::read_to_string(root.path().join("sys/devices/system").join(file)).unwrap();
        let mut collector = Collector::new(root.path().to_owned());
        collector.tick();
        let good = collector.machine().cloned();

        write(&root, file, "\u{0}garbled");
        match (collector.tick(), is_cpu_step) {
            (Tick::CpusFailed(error), true) | (Tick::NumaFailed(error), false) => {
                assert!(error.file.ends_with(file), "{error}");
            }
            (tick, _) => panic!("{file}: {tick:?}"),
        }
        assert_eq!(collector.machine(), good.as_ref());
        write(&root, file, &sound);
        assert!(matches!(collector.tick(), Tick::Same));
    }
}

#[test]
fn a_collector_has_no_machine_before_its_first_full_success() {
    let root = odd_machine();
    write(&root, "cpu/online", "");
    let mut collector = Collector::new(root.path().to_owned());
    assert!(matches!(collector.tick(), Tick::CpusFailed(_)));
    assert_eq!(collector.machine(), None);
}
