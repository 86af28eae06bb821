//! The `main` of a benchmark that is made of parts.

/// Runs the parts that the command line names, or all.
pub fn run_bench_parts(parts: &[(&str, &dyn Fn())]) {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    // `cargo test --all-targets` runs benchmarks too, without the flag.
    if !arguments.iter().any(|argument| argument == "--bench") {
        return;
    }
    let chosen: Vec<_> = arguments.iter().filter(|argument| !argument.starts_with('-')).collect();
    for (name, measure) in parts {
        if chosen.is_empty() || chosen.iter().any(|choice| choice == name) {
            let load = std::fs::read_to_string("/proc/loadavg").expect("the load average");
            println!("\n{name} (load average {})", load.split(' ').next().unwrap_or_default());
            measure();
        }
    }
}

/// How often each contender runs.
pub fn bench_rounds() -> usize {
    std::env::var("STOWAGE_BENCH_ROUNDS")
        .map_or(3, |text| text.parse().expect("a number of rounds"))
}

/// The `stowage` that is measured, or run beside a peer.
pub fn stowage_binary() -> String {
    std::env::var("STOWAGE_BINARY").expect("STOWAGE_BINARY, which `cargo xtask` sets")
}
