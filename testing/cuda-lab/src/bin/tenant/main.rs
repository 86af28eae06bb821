//! A CUDA program that does as it is told: `tenant ROUTE [COMMAND]…`, or one command on each line
//! of its input. Each answer is a line: `ok` and any figures, or `error` and the driver's status.

#![expect(unsafe_code, reason = "calls a C library")]

mod api;
mod memory;
mod timing;
mod work;

use std::{env, io, iter};

use api::{Outcome, call, get, pointer};

const MIB: u64 = 1 << 20;

/// A command's words after the first.
struct Words<'a>(&'a [&'a str]);

impl Words<'_> {
    fn number(&self, place: usize) -> u64 {
        self.0[place].parse().expect("a number")
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    fn option(&self, name: &str, default: u64) -> u64 {
        self.text(name).map_or(default, |value| value.parse().expect("a number"))
    }
}

#[derive(Default)]
struct Tenant {
    device: u64,
    context: u64,
    held: memory::Undo,
    work_began: u64,
}

fn main() {
    let mut arguments = env::args().skip(1).peekable();
    api::take_route(&arguments.next().expect("a route"));
    let commands: Box<dyn Iterator<Item = String>> = match arguments.peek() {
        Some(_) => Box::new(arguments),
        None => Box::new(iter::from_fn(|| io::stdin().lines().next()?.ok())),
    };
    let mut tenant = Tenant::default();
    commands.for_each(|line| tenant.answer(&line.split(' ').collect::<Vec<_>>()));
}

impl Tenant {
    fn answer(&mut self, command: &[&str]) {
        if let ["in-child", rest @ ..] = command {
            return self.answer_in_child(rest);
        }
        match self.ask(command[0], &Words(&command[1..])) {
            Ok(figures) => {
                println!("{}", figures.iter().fold("ok".into(), |line, it| format!("{line} {it}")))
            }
            Err(status) => println!("error {status}"),
        }
    }

    /// Forks a child that answers the commands between the commas and stays until the input closes.
    fn answer_in_child(&mut self, commands: &[&str]) {
        // SAFETY: the child runs code that is sound after a fork, and ends without returning.
        unsafe {
            if libc::fork() == 0 {
                commands.split(|word| *word == ",").for_each(|command| self.answer(command));
                libc::poll(&mut libc::pollfd { fd: 0, events: 0, revents: 0 }, 1, -1);
                libc::exit(0);
            }
        }
    }

    /// Memory is in MiB.
    fn ask(&mut self, verb: &str, words: &Words<'_>) -> Outcome<Vec<u64>> {
        let mut bytes = [0_u64; 5];
        match verb {
            "total" => Ok(vec![get("cuDeviceTotalMem_v2", &[words.number(0)])? / MIB]),
            "free-and-total" => {
                let free = get("cuMemGetInfo_v2", &[pointer(&mut bytes)])?;
                Ok(vec![free / MIB, bytes[0] / MIB])
            }
            // Total, free and used, by both versions of the call.
            "nvml" => {
                let (mut device, mut newer) = (0, [2 << 24 | 40_u64, 0, 0, 0, 0]);
                call("nvmlInit_v2", &[])?;
                call("nvmlDeviceGetHandleByIndex_v2", &[words.number(0), pointer(&mut device)])?;
                call("nvmlDeviceGetMemoryInfo", &[device, pointer(&mut bytes)])?;
                call("nvmlDeviceGetMemoryInfo_v2", &[device, pointer(&mut newer)])?;
                assert_eq!(bytes[..3], [newer[1], newer[3], newer[2] + newer[4]]);
                Ok(bytes[..3].iter().map(|bytes| bytes / MIB).collect())
            }
            "peak" => Ok(vec![get("standInPeakBytes", &[words.number(0)])? / MIB]),
            "race" => {
                let [threads, mib, rounds] = [0, 1, 2].map(|place| words.number(place));
                Ok(vec![memory::race(self.context, threads, mib, rounds)?])
            }
            // Microseconds of card time between two times in the last work, given in milliseconds.
            "busy" => {
                let [from, to] = [0, 1].map(|it| self.work_began + words.number(it) * 1_000_000);
                Ok(vec![get("standInBusy", &[self.device, from, to])? / 1000])
            }
            "time-launch" => Ok(vec![timing::launch(words.number(0) == 1)?]),
            "time-allocation" => Ok(vec![timing::allocate_and_free(words.number(0))?]),
            _ => self.act(verb, words).map(|()| Vec::new()),
        }
    }

    fn act(&mut self, verb: &str, words: &Words<'_>) -> Outcome {
        match verb {
            "init" => call("cuInit", &[0])?,
            "use" | "create-v2" | "create-v4" => {
                call("cuInit", &[0])?;
                self.device = words.number(0);
                self.context = match verb {
                    "use" => get("cuDevicePrimaryCtxRetain", &[self.device])?,
                    "create-v2" => get("cuCtxCreate_v2", &[0, self.device])?,
                    _ => get("cuCtxCreate_v4", &[0, 0, self.device])?,
                };
                call("cuCtxSetCurrent", &[self.context])?;
            }
            "release" => call("cuDevicePrimaryCtxRelease_v2", &[self.device])?,
            "reset" => call("cuDevicePrimaryCtxReset_v2", &[self.device])?,
            "destroy" => call("cuCtxDestroy_v2", &[self.context])?,
            "take" => self.held.extend(memory::allocate(words.0[0], words.number(1), self.device)?),
            "take-bytes" => drop(get("cuMemAlloc_v2", &[words.number(0)])?),
            "give-back" => {
                self.held.drain(..).try_for_each(|(name, arguments)| call(name, &arguments))?;
                call("cuCtxSynchronize", &[])?;
            }
            "launch" => {
                let code = words.option("code-mib", 0) * MIB;
                let kernel = get("standInKernel", &[words.option("us", 1000) * 1000, code])?;
                (0..words.number(0)).try_for_each(|_| work::launch("kernel", kernel, 1, 0))?;
            }
            "work" => self.work_began = work::run(words)?,
            "capture-amid-work" => work::capture_amid_work(self.context)?,
            "sleep" => std::thread::sleep(std::time::Duration::from_secs(words.number(0))),
            _ => panic!("no command is called {verb}"),
        }
        Ok(())
    }
}
