//! Discovery and health, against a stand-in NVML.

use stowage_nvml_stand_in::Machine;

use super::*;
use crate::cluster::cards_of;

const APPLICATION_XIDS: [u64; 10] = [13, 31, 43, 45, 63, 68, 92, 94, 121, 109];

fn start_agent(machine: &Machine, sysroot: &Path, accounts: &Accounts) -> Agent {
    Agent::on_made_up_node("n1", &stowage(), &accounts.agent, |agent| {
        agent.arg("--list-totals=true").arg("--state-dir").arg(sysroot);
        machine.show_to(agent).arg("--recheck-after=1s").arg("--sysroot").arg(sysroot)
    })
}

#[test]
fn card_health_goes_both_ways_and_a_programs_xid_is_no_fault() {
    let (plane, folder) = (ControlPlane::start(), tempfile::tempdir().unwrap());
    let (api, accounts) = (plane.api(), Accounts::create(&plane));
    api.create(made_up_node("n1"));
    let machine = Machine::new(folder.path(), 4, 16_000);
    let agent = start_agent(&machine, folder.path(), &accounts);
    eventually("the cards are listed", || !published(api, "n1", Vendor::NVIDIA.register).is_null());

    APPLICATION_XIDS.into_iter().for_each(|xid| machine.raise_xid(0, xid));
    machine.raise_xid(1, 79);
    machine.set_lost(1, true);
    eventually("a card is out", || {
        !published(api, "n1", FAULTS).is_null() && agent.log().contains("after Xid 109")
    });
    assert_eq!(published(api, "n1", FAULTS), json!({"GPU-1": "Xid 79: it has fallen off the bus"}));

    let _scheduler = accounts.start_scheduler(&[]);
    api.create_all((0..4).map(|number| pod(&format!("p{number}"), Ask::cards(1))));
    let given = || {
        let mut cards: Vec<String> = api.pods().iter().flat_map(cards_of).collect();
        cards.sort();
        cards
    };
    eventually("three are bound and one waits", || {
        given().len() == 3 && api.pods().iter().any(|pod| pod.why_waiting().is_some())
    });
    assert_eq!(given(), ["GPU-0", "GPU-2", "GPU-3"]);

    // It answers again, but its memory is damaged until it has been reset.
    machine.set_memory_errors(1, 2);
    machine.set_lost(1, false);
    throughout(3 * crate::cluster::A_WHILE, "it stays out", || given().len() == 3);
    machine.set_memory_errors(1, 0);
    eventually("the fourth is bound", || given().len() == 4);
    assert_eq!(published(api, "n1", FAULTS), Value::Null);
    assert!(!agent.log().contains("GPU-0 is out"));
}

#[test]
fn cards_are_published_with_their_numa_nodes_links_and_load_and_withdrawn_with_the_driver() {
    let (plane, folder) = (ControlPlane::start(), tempfile::tempdir().unwrap());
    let (api, accounts) = (plane.api(), Accounts::create(&plane));
    api.create(made_up_node("n1"));
    let machine = Machine::new(folder.path(), 5, 16_000);
    std::fs::write(folder.path().join("sys/bus/pci/devices/0000:1e:00.0/numa_node"), "-1\n")
        .unwrap();
    for (card, far_ends) in [(0, &[3, 3][..]), (3, &[0, 0]), (1, &[99]), (2, &[99])] {
        machine.set_nvlinks(card, far_ends);
    }
    machine.set_load(2, 5 << 20, 70);
    machine.enable_mig(4);
    machine.set_memory(2, 16_616, 616);
    machine.set_memory(1, 0, 0);
    let mut agent = start_agent(&machine, folder.path(), &accounts);
    eventually("the cards are listed", || !published(api, "n1", Vendor::NVIDIA.register).is_null());

    let cards = published(api, "n1", Vendor::NVIDIA.register);
    let total = |field: &str| {
        cards.as_array().unwrap().iter().filter_map(|card| card[field].as_u64()).sum::<u64>()
    };
    eventually("autoscalers can see the totals", || {
        let listed = api.get(&node_path("n1"))["status"]["allocatable"].take();
        let amount = |name: &str| listed[name].as_str()?.replace('k', "000").parse().ok();
        (amount("nvidia.com/gpumem"), amount("nvidia.com/gpucores"))
            == (Some(total("devmem")), Some(total("devcore")))
    });
    let third = json!({
        "id": "GPU-2", "index": 2, "count": 10, "devmem": 16_000, "devcore": 100,
        "type": "NVIDIA-Tesla T4", "numa": 1, "mode": "hami-core", "health": true,
    });
    assert_eq!((&cards[2], &cards[4]["numa"]), (&third, &json!(-1)));
    assert!(cards[1]["devmem"].as_u64() > Some(0), "a card without memory has the host's");
    assert!(published(api, "n1", FAULTS).text("/GPU-4").contains("MIG"));
    let scores = published(api, "n1", "hami.io/node-nvidia-score");
    assert_eq!(scores[0]["score"], json!({"GPU-1": 50, "GPU-2": 10, "GPU-3": 210, "GPU-4": 10}));
    assert_eq!(scores[1]["score"], json!({"GPU-0": 50, "GPU-2": 110, "GPU-3": 10, "GPU-4": 10}));

    let labels = r#"{device_index="2",device_type="NVIDIA-Tesla T4",device_uuid="GPU-2",node="n1""#;
    let metrics = agent.fetch("/metrics").unwrap();
    for line in [
        format!(r#"hami_host_gpu_memory_used_bytes{labels},zone="vGPU"}} 5242880"#),
        format!(r#"hami_host_gpu_utilization_ratio{labels},zone="vGPU"}} 70"#),
        format!("stowage_agent_card_healthy{labels}}} 1"),
    ] {
        assert!(metrics.lines().any(|own| own == line), "{line} is not in {metrics}");
    }

    let _scheduler = accounts.start_scheduler(&["--gpu-scheduler-policy=topology-aware"]);
    let mut pair = cards_of(&await_bound(api, api.create(pod("pair", Ask::cards(2))).name()));
    pair.sort();
    assert_eq!(pair, ["GPU-0", "GPU-3"]);

    agent.kill();
    let agent = Agent::on_made_up_node("n1", &stowage(), &accounts.agent, |agent| {
        agent.arg("--nvml-library").arg(folder.path().join("none.so"))
    });
    eventually("no card is listed", || published(api, "n1", Vendor::NVIDIA.register) == json!([]));
    let none = json!({"status": {"allocatable": {Vendor::NVIDIA.count: "0"}}});
    api.patch(&format!("{}/status", node_path("n1")), none);
    eventually("nothing is left", || {
        let node = api.get(&node_path("n1"));
        let keys =
            [Vendor::NVIDIA.register, FAULTS, "hami.io/node-nvidia-score", "stowage.dev/agent"];
        keys.iter().all(|key| node.annotation(key).is_none())
    });
    assert_eq!(agent.fetch("/healthz").unwrap(), "ok\n");
}

#[test]
fn a_card_that_needs_a_reset_or_hangs_stays_out_across_a_restart() {
    let (plane, folder) = (ControlPlane::start(), tempfile::tempdir().unwrap());
    let (api, accounts) = (plane.api(), Accounts::create(&plane));
    api.create(made_up_node("n1"));
    let machine = Machine::new(folder.path(), 3, 16_000);
    let agent = start_agent(&machine, folder.path(), &accounts);
    eventually("the cards are listed", || !published(api, "n1", Vendor::NVIDIA.register).is_null());
    let out = || {
        let faults = published(api, "n1", FAULTS);
        faults.as_object().into_iter().flatten().map(|(id, _)| &**id).collect::<Vec<_>>().join(" ")
    };

    machine.set_needs_reset(1, true);
    machine.raise_xid(0, 119);
    eventually("both are out", || out() == "GPU-0 GPU-1");
    drop(agent);
    let _agent = start_agent(&machine, folder.path(), &accounts);
    throughout(3 * crate::cluster::A_WHILE, "they stay out", || out() == "GPU-0 GPU-1");
    machine.set_needs_reset(1, false);
    eventually("the driver says that one has been reset", || out() == "GPU-0");
    std::fs::remove_file(folder.path().join("faults/GPU-0")).unwrap();
    eventually("an administrator says so of the other", || out().is_empty());

    machine.set_hung(2, true);
    eventually_within(3 * PATIENCE, "no card is watched", || out() == "GPU-0 GPU-1 GPU-2");
    machine.set_hung(2, false);
    eventually("all are back", || out().is_empty());
}

#[test]
fn an_agent_without_nvml_stops_for_a_new_container_when_the_driver_appears() {
    let (plane, host) = (ControlPlane::start(), tempfile::tempdir().unwrap());
    plane.api().create(made_up_node("n1"));
    let mut agent =
        Agent::on_made_up_node("n1", &stowage(), &Accounts::create(&plane).agent, |agent| {
            agent.arg("--nvml-library").arg(host.path().join("none.so"));
            agent.arg("--recheck-after=1s").arg("--sysroot").arg(host.path())
        });
    eventually("it finds no card", || agent.log().contains("no NVIDIA card is in service"));
    std::fs::create_dir_all(host.path().join("sys/module/nvidia")).unwrap();
    assert_eq!(agent.wait_for_exit().code(), Some(1));
}
