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
