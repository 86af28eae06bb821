//! What the library needs, what it leaves alone, and where it finds its limits.

use std::fs;
use std::process::Command;

use stowage_cuda_lab::{CONTEXT_MIB, Card, LIMITER, Machine, OUT_OF_MEMORY, ROUTES, Tenant};
use stowage_cuda_lab::{built, uuid};

fn readelf(option: &str) -> String {
    let output = Command::new("readelf").args(["--wide", option]).arg(built(LIMITER)).output();
    String::from_utf8(output.expect("readelf, which comes with the linker").stdout).expect("text")
}

#[test]
fn it_needs_glibc_2_17_and_nothing_else() {
    let between =
        |line: &str, open, close| Some(line.split_once(open)?.1.split_once(close)?.0.to_owned());
    let dynamic = readelf("--dynamic");
    let needed = dynamic.lines().filter(|line| line.contains("NEEDED"));
    let needed: Vec<_> = needed.filter_map(|line| between(line, "[", "]")).collect();
    assert!(
        matches!(&needed[..], [loader, libc] if loader.starts_with("ld-linux") && libc == "libc.so.6")
    );
    let symbols = readelf("--dyn-syms");
    let moved: Vec<_> = symbols.lines().filter(|line| line.contains("UND dl")).collect();
    assert!(
        matches!(moved[..], [it] if it.contains("WEAK") && it.ends_with(" dlvsym")),
        "{moved:?}"
    );

    let versions = readelf("--version-info");
    let numbers = |version: String| {
        let number = version.strip_prefix("GLIBC_").expect("only glibc's versions");
        number.split('.').map(|part| part.parse().expect(&version)).collect::<Vec<u32>>()
    };
    let newest =
        versions.lines().filter_map(|line| between(line, "Name: ", " ")).map(numbers).max();
    assert_eq!(newest, Some(vec![2, 17]));
}

#[test]
fn it_exports_only_dlsym_and_the_driver_s_names() {
    let symbols = readelf("--dyn-syms");
    let defined = symbols.lines().filter(|line| line.contains("GLOBAL") && !line.contains(" UND "));
    let names = defined.filter_map(|line| line.split_whitespace().last());
    let others: Vec<_> =
        names.filter(|it| !it.starts_with("cu") && !it.starts_with("nvml")).collect();
    assert_eq!(others, ["dlsym"]);
}

#[test]
fn a_program_without_cuda_notices_nothing_even_if_the_limits_are_broken() {
    let machine = Machine::new(&[Card::H200]);
    let container = machine.container("no such policy", &[]);
    let plain = Command::new(built("bystander")).output().unwrap();
    let preloaded =
        Command::new(built("bystander")).env("LD_PRELOAD", container.file(LIMITER)).output();
    assert!(String::from_utf8_lossy(&plain.stdout).ends_with("next is first: true\n"));
    assert_eq!(preloaded.unwrap(), plain);
    assert!(!container.file("state").exists());
}

/// As TensorFlow does: it has a `cuInit` of its own, which would load the driver, and ours shadows it.
#[test]
fn a_program_that_leaves_loading_the_driver_to_its_first_call_reaches_it() {
    let machine = Machine::new(&[Card::H200]);
    let container = machine.container("default", &[(0, 8192, 0)]);
    let compile = |name: &str, source: &str, flags: &[&str]| {
        let (file, made) = (container.file("source.c"), container.file(name));
        fs::write(&file, source).unwrap();
        assert!(
            Command::new("cc")
                .arg(file)
                .args(flags)
                .arg("-o")
                .arg(&made)
                .status()
                .unwrap()
                .success()
        );
        made
    };
    let stub = compile("stub.so", "int cuInit(unsigned flags) { return 99; }", &["-shared"]);
    let caller = "int cuInit(unsigned); int main(void) { return cuInit(0); }";
    let mut program = Command::new(compile("program", caller, &[stub.to_str().unwrap()]));
    program.env("LD_PRELOAD", container.file(LIMITER));
    assert_eq!(program.env("LD_LIBRARY_PATH", machine.folder()).status().unwrap().code(), Some(0));
}

#[test]
fn files_that_cannot_be_used_keep_cuda_from_starting_and_say_why() {
    type Spoil = fn(&std::path::Path) -> std::io::Result<()>;
    let cases: [(&str, Spoil, &str); 6] = [
        ("limits", |it| fs::write(it, ""), "does not start with \"stowage-limits 1\""),
        ("limits", |it| fs::write(it, b"stowage-limits 1\ncard \xff 8Gi"), "line 2 is neither"),
        ("limits", |it| fs::write(it, "\n".repeat(20_000)), "larger than 16384 bytes"),
        ("limits", |it| fs::remove_file(it).and_then(|()| fs::create_dir(it)), "Is a directory"),
        ("state", |it| fs::write(it, b"STOWAGE\x02"), "no state file of version 1"),
        ("state", |it| fs::create_dir(it), "Is a directory"),
    ];
    for ((file, spoil, cause), route) in cases.into_iter().zip(ROUTES.into_iter().cycle()) {
        let machine = Machine::new(&[Card::H200]);
        let container = machine.container("default", &[(0, 8192, 0)]);
        spoil(&container.file(file)).unwrap();
        let mut tenant = Tenant::start(&mut container.command(route));
        assert_eq!(
            [tenant.ask("init"), tenant.ask("init"), tenant.ask("nvml 0")],
            [Err(800), Err(800), Err(4)]
        );
        let message = tenant.finish();
        assert!(message.contains(container.file(file).to_str().unwrap()), "{message}");
        assert!(message.contains(cause) && message.lines().count() == 1, "{message}");
    }
}

#[test]
fn without_a_file_hami_core_s_variables_set_the_limits() {
    let by_uuid = format!("{},{}", uuid(1), uuid(0));
    for (visible, totals) in [("all", [[2048], [3000]]), (&by_uuid, [[3000], [2048]])] {
        let machine = Machine::new(&[Card::H200, Card::H200]);
        let container = machine.container_without_file();
        let [mut first, mut second] = [(); 2].map(|()| {
            let mut command = container.command("runtime");
            command.env("NVIDIA_VISIBLE_DEVICES", visible);
            command
                .env("CUDA_DEVICE_MEMORY_LIMIT_0", "2g")
                .env("CUDA_DEVICE_MEMORY_LIMIT_1", "3000m");
            Tenant::start(command.env("CUDA_DEVICE_MEMORY_SHARED_CACHE", container.file("a.cache")))
        });
        first.must("use 0");
        second.must("use 0");
        assert_eq!([first.must("total 0"), first.must("total 1")], totals);
        first.must("take plain 1000");
        assert_eq!(second.ask("take plain 1000"), OUT_OF_MEMORY);
    }
}

#[test]
fn without_any_limits_it_passes_everything_on() {
    let machine = Machine::new(&[Card::H200]);
    let mut tenant = machine.container_without_file().tenant("runtime");
    tenant.must("take plain 100000");
    assert_eq!(
        tenant.must("free-and-total"),
        [Card::H200.mib - CONTEXT_MIB - 100_000, Card::H200.mib]
    );
    assert_eq!(tenant.finish(), "");
}
