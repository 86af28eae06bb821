//! Runs many seeds on all cores, and writes a small file for the first failures of each rule.

use std::collections::BTreeMap;
use std::error::Error;
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{fs, panic, thread};

use clap::Parser;
use stowage_checker::{Coverage, Rule, Runner, config, generate, shrink, to_yaml};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs random clusters that mix every scheduling feature, and judges each run.
#[derive(Parser)]
struct Args {
    /// How many runs
    #[arg(default_value_t = 100_000)]
    runs: u64,
    /// The seed of the first run
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// How many failures of each rule are shrunk and written
    #[arg(long, default_value_t = 1)]
    examples: usize,
    /// The folder for those files
    #[arg(long, default_value = "target/checker-failures")]
    out: PathBuf,
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let (args, runner) = (Args::parse(), Runner::new()?);
    // A panic is reported as a violation. Shrinking would print it hundreds of times.
    let usual_hook = panic::take_hook();
    panic::set_hook(Box::new(|_| {}));
    let (coverage, failures) = check_all(&runner, &args)?;
    println!("{} runs: {coverage}", args.runs);
    for (rule, seeds) in &failures {
        println!("{} runs break the rule {rule:?}", seeds.len());
        for seed in seeds.iter().take(args.examples) {
            let path = args.out.join(format!("{rule:?}-{seed}.yaml"));
            fs::create_dir_all(&args.out)?;
            fs::write(&path, small_example(&runner, *rule, *seed))?;
            println!("  {}", path.display());
        }
    }
    panic::set_hook(usual_hook);
    Ok(if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The seeds that break each rule.
type Failures = BTreeMap<Rule, Vec<u64>>;

fn check_all(runner: &Runner, args: &Args) -> Result<(Coverage, Failures), Box<dyn Error>> {
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    let check_share = |share: usize| {
        let (mut coverage, mut broken) = (Coverage::default(), Vec::new());
        for seed in (args.first..args.first.saturating_add(args.runs)).skip(share).step_by(threads)
        {
            match runner.check(&generate(seed)) {
                Ok(own) => coverage += own,
                Err(violation) => broken.push((violation.rule, seed)),
            }
        }
        (coverage, broken)
    };
    let shares: Result<Vec<_>, _> = thread::scope(|scope| {
        let workers =
            Vec::from_iter((0..threads).map(|share| scope.spawn(move || check_share(share))));
        workers.into_iter().map(|worker| worker.join()).collect()
    });
    let (mut coverage, mut failures) = (Coverage::default(), Failures::new());
    for (own, broken) in shares.map_err(|_| "the checker itself panicked")? {
        coverage += own;
        broken.into_iter().for_each(|(rule, seed)| failures.entry(rule).or_default().push(seed));
    }
    failures.values_mut().for_each(|seeds| seeds.sort_unstable());
    Ok((coverage, failures))
}

/// A file for `stowage simulate`, with the violation and the run's events as comments.
fn small_example(runner: &Runner, rule: Rule, seed: u64) -> String {
    let breaks_rule = |scenario: &_| runner.check(scenario).is_err_and(|own| own.rule == rule);
    let scenario = shrink(generate(seed), breaks_rule);
    let violation = runner.check(&scenario).err().map(|own| own.to_string()).unwrap_or_default();
    let events = runner.run(&scenario).map(|trace| trace.to_string()).unwrap_or_default();
    let config = config(&scenario);
    let batches =
        if scenario.batches { " It fails only with many attempts in a step." } else { "" };
    let header = format!("{violation}\nRun it with the config {config}.{batches}\n{events}");
    header.lines().map(|line| format!("# {line}\n")).chain([to_yaml(&scenario)]).collect()
}
