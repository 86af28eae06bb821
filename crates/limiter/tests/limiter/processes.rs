//! The cap, shared by a container's processes.

use std::fs;

use stowage_cuda_lab::{CONTEXT_MIB, Card, Machine, OUT_OF_MEMORY, ROUTES, Tenant};

use crate::eventually;

const CAP: u64 = 8192;

#[test]
fn the_limit_belongs_to_the_container_and_not_to_a_process_s_environment() {
    for (route, empty_first) in ROUTES.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let machine = Machine::new(&[Card::H200]);
        let container = machine.container("default", &[(0, CAP, 0)]);
        let [mut earlier, mut later] = [empty_first, !empty_first].map(|empty| {
            let mut command = container.command(route);
            if !empty {
                command.env("CUDA_DEVICE_MEMORY_LIMIT_0", "100g").env("HOME", "/");
            }
            let mut tenant = Tenant::start(&mut command);
            tenant.must("use 0");
            assert_eq!(tenant.must("total 0"), [CAP]);
            tenant
        });
        earlier.must("take plain 5000");
        assert_eq!(later.ask("take plain 5000"), OUT_OF_MEMORY);
        earlier.kill();
        later.must("take plain 5000");
    }
}

#[test]
fn a_killed_process_is_credited_at_the_next_query_even_if_its_child_lives() {
    let machine = Machine::new(&[Card::H200]);
    let container = machine.container("default", &[(0, CAP, 0)]);
    let [mut first, mut second, mut survivor] = [(); 3].map(|()| container.tenant("dlsym"));
    let mut monitor = Tenant::start(&mut container.command("dlsym"));
    first.must("take plain 3000");
    second.must("take plain 2000");
    second.must("in-child nvml 0");

    first.kill();
    assert_eq!(survivor.must("free-and-total")[0], CAP - 2 * CONTEXT_MIB - 2000);
    second.kill();
    assert_eq!(monitor.must("nvml 0")[2], CONTEXT_MIB);
}

#[test]
fn a_stopped_process_keeps_its_memory_and_holds_up_no_sibling() {
    let machine = Machine::new(&[Card::H200]);
    let container = machine.container("default", &[(0, CAP, 0)]);
    let [mut stopped, mut sibling] = [(); 2].map(|()| container.tenant("linked"));
    stopped.must("take plain 3000");
    stopped.signal(libc::SIGSTOP);
    assert_eq!(sibling.ask("take plain 5000"), OUT_OF_MEMORY);
    sibling.must("take plain 4000");
}

#[test]
fn many_threads_and_processes_racing_at_the_cap_fill_it_and_never_pass_it() {
    let machine = Machine::new(&[Card::H200]);
    let cap = 8 * CONTEXT_MIB + 20 * 100;
    let container = machine.container("default", &[(0, cap, 0)]);
    let mut racers: Vec<_> = ROUTES.repeat(2).into_iter().map(|it| container.tenant(it)).collect();
    racers.iter_mut().for_each(|racer| racer.send("race 6 100 150"));
    let mut kept: u64 = racers.iter_mut().map(|racer| racer.answer().unwrap()[0]).sum();
    // The last to finish may have been refused memory that another was about to be refused too.
    kept += racers[0].must("race 1 100 0")[0];
    assert_eq!(kept, 20);
    assert_eq!(racers[0].must("peak 0"), [cap]);
}

#[test]
fn a_child_forked_before_cuda_starts_is_a_process_of_its_own() {
    let machine = Machine::new(&[Card::H200]);
    let mut parent =
        Tenant::start(&mut machine.container("default", &[(0, CAP, 0)]).command("runtime"));
    parent.must("nvml 0");
    parent.send("in-child use 0 , take plain 5000");
    assert_eq!([parent.answer(), parent.answer()], [Ok(vec![]), Ok(vec![])]);
    parent.must("use 0");
    assert_eq!(parent.ask("take plain 5000"), OUT_OF_MEMORY);
    assert_eq!(parent.must("nvml 0")[2], 2 * CONTEXT_MIB + 5000);
    assert_eq!(parent.finish(), "");
}

#[test]
fn a_child_forked_later_gets_the_driver_s_error_and_leaves_its_parent_s_account_alone() {
    let machine = Machine::new(&[Card::H200]);
    let mut parent = machine.container("force", &[(0, CAP, 50)]).tenant("linked");
    parent.must("take plain 5000");
    parent.must("launch 5");
    parent.send("in-child init , give-back , take plain 10 , nvml 0");
    assert_eq!([parent.answer(), parent.answer(), parent.answer()], [Err(3), Err(3), Err(3)]);
    assert_eq!(parent.answer().unwrap()[2], CONTEXT_MIB + 5000);
    assert_eq!(parent.ask("take plain 5000"), OUT_OF_MEMORY);
    assert_eq!(parent.finish(), "");
}

#[test]
fn siblings_learn_what_a_quiet_process_s_driver_has_taken_and_given_back() {
    let machine = Machine::new(&[Card::H200]);
    let container = machine.container("default", &[(0, CAP, 0)]);
    let mut quiet = container.tenant("runtime");
    let mut monitor = Tenant::start(&mut container.command("dlsym"));
    for command in ["take async 4096", "give-back", "launch 1 code-mib=160"] {
        quiet.must(command);
    }
    eventually(|| monitor.must("nvml 0")[2] == CONTEXT_MIB + 160);
}

#[test]
fn the_state_file_is_written_in_the_layout_of_version_1() {
    let machine = Machine::new(&[Card::H200, Card::H200]);
    let container = machine.container("default", &[(0, CAP, 0), (1, CAP, 0)]);
    let [_first, mut second] = [(); 2].map(|()| container.tenant("linked"));
    for command in ["use 1", "take plain 100", "launch 1 code-mib=6", "free-and-total"] {
        second.must(command);
    }
    let bytes = fs::read(container.file("state")).unwrap();
    let word = |at: usize| u64::from_le_bytes(bytes[at..][..8].try_into().unwrap());
    assert_eq!((bytes.len(), &bytes[..8], word(16)), (393_792, &b"STOWAGE\x01"[..], 2));
    assert_eq!([576, 584, 592].map(|at| word(at) >> 20), [CONTEXT_MIB, 0, 0]);
    assert_eq!([984, 992, 1000].map(|at| word(at) >> 20), [CONTEXT_MIB, 6, 100]);
}
