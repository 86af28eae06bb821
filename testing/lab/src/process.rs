//! A child process that keeps its log, takes signals and never outlives its handle.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::eventually;

/// A running program. Dropping it kills it, and prints the end of its log if the test is failing.
pub struct Process {
    label: String,
    child: Child,
    log: NamedTempFile,
    lines_shown_on_failure: usize,
}

impl Process {
    /// Starts `command`, with both of its outputs going to the log.
    pub fn spawn(command: &mut Command, lines_shown_on_failure: usize) -> Self {
        let log = NamedTempFile::new().expect("a log file");
        let output = || log.as_file().try_clone().expect("a second handle on the log");
        let program = command.get_program().display().to_string();
        let child = command
            .stdin(Stdio::null())
            .stdout(output())
            .stderr(output())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {program}: {error}"));
        let label = format!("{program} (pid {})", child.id());
        Self { label, child, log, lines_shown_on_failure }
    }

    /// Everything that it has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }

    /// Whether it has not ended yet.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("the state of a child").is_none()
    }

    /// Waits until `ready` holds, and panics if the process ends first.
    #[track_caller]
    pub fn wait_until_ready(&mut self, mut ready: impl FnMut() -> bool) {
        eventually(&format!("{} is ready", self.label), || {
            assert!(self.is_running(), "{} ended before it was ready", self.label);
            ready()
        });
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        eventually(&format!("{} ends", self.label), || !self.is_running());
        self.child.wait().expect("the status of a child")
    }

    /// Sends SIGKILL and waits for the end.
    pub fn kill(&mut self) {
        // Both fail only for a child that has already been reaped.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Sends SIGTERM.
    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
    }

    /// Sends SIGSTOP.
    pub fn freeze(&mut self) {
        self.signal(Signal::STOP);
    }

    /// Sends SIGCONT.
    pub fn thaw(&mut self) {
        self.signal(Signal::CONT);
    }

    fn signal(&mut self, signal: Signal) {
        // The pid of a child that has been reaped may belong to a stranger by now.
        assert!(self.is_running(), "{} has already ended", self.label);
        kill_process(Pid::from_child(&self.child), signal).expect("a signal to our own child");
    }

    /// Its resident memory in KiB.
    pub fn resident_kib(&self) -> u64 {
        self.status_kib("VmRSS:").expect("a running process")
    }

    /// The most that its resident memory has been, in KiB.
    pub fn peak_resident_kib(&self) -> u64 {
        self.status_kib("VmHWM:").expect("a running process")
    }

    /// The same, as last seen before it ended by itself.
    pub fn peak_resident_kib_at_exit(&self) -> u64 {
        let readings = std::iter::from_fn(|| self.status_kib("VmHWM:"));
        readings.inspect(|_| sleep(Duration::from_millis(5))).last().unwrap_or(0)
    }

    /// `None` once it has ended.
    fn status_kib(&self, field: &str) -> Option<u64> {
        self.proc_file("status")
            .lines()
            .find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok())
    }

    /// The user and system time that it has used.
    pub fn cpu_time(&self) -> Duration {
        let stat = self.proc_file("stat");
        let (_, after_name) = stat.rsplit_once(')').expect("a name in the stat file");
        let utime_and_stime = after_name.split_whitespace().skip(11).take(2);
        let ticks: u64 = utime_and_stime.map(|ticks| ticks.parse::<u64>().expect("ticks")).sum();
        Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
    }

    fn proc_file(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.child.id()))
            .unwrap_or_else(|error| panic!("cannot read the {name} of {}: {error}", self.label))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(self.lines_shown_on_failure)..];
            eprintln!("---- end of the log of {} ----\n{}", self.label, tail.join("\n"));
        }
    }
}
