//! A running `tenant`.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

/// The ways in which a program can reach the driver: by linking, by `dlsym`, and by both versions
/// of `cuGetProcAddress`, the newer one with per-thread streams.
pub const ROUTES: [&str; 4] = ["linked", "dlsym", "runtime", "per-thread"];
/// The answer `CUDA_ERROR_OUT_OF_MEMORY`.
pub const OUT_OF_MEMORY: Result<Vec<u64>, i32> = Err(2);

const PATIENCE: Duration = Duration::from_secs(120);

/// A process that takes commands. It is killed when dropped.
pub struct Tenant {
    child: Child,
    input: Option<ChildStdin>,
    answers: Receiver<String>,
}

impl Tenant {
    /// Starts a command made by a machine or a container.
    pub fn start(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().expect("a tenant");
        let output = BufReader::new(child.stdout.take().expect("its output"));
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|it| sender.send(it))
        });
        Self { input: child.stdin.take(), child, answers }
    }

    /// Gives a command without waiting for its answer.
    pub fn send(&mut self, command: &str) {
        let input = self.input.as_mut().expect("a tenant that has not ended");
        // If the process has died, the missing answer will report that.
        let _ = input.write_all(format!("{command}\n").as_bytes());
    }

    /// The next answer: figures, or the driver's status.
    #[track_caller]
    pub fn answer(&mut self) -> Result<Vec<u64>, i32> {
        let Ok(line) = self.answers.recv_timeout(PATIENCE) else {
            self.kill();
            panic!("the tenant gave no answer: {}", self.complaints());
        };
        match line.strip_prefix("error ") {
            Some(status) => Err(status.parse().expect("a status")),
            None => Ok(line.split(' ').skip(1).map(|it| it.parse().expect("a figure")).collect()),
        }
    }

    /// Gives a command and waits for its answer.
    #[track_caller]
    pub fn ask(&mut self, command: &str) -> Result<Vec<u64>, i32> {
        self.send(command);
        self.answer()
    }

    /// The figures of a command that must succeed.
    #[track_caller]
    pub fn must(&mut self, command: &str) -> Vec<u64> {
        match self.ask(command) {
            Ok(figures) => figures,
            Err(status) => panic!("{command} gave status {status}"),
        }
    }

    /// Sends it a signal.
    #[expect(unsafe_code, reason = "std sends no signal but SIGKILL")]
    pub fn signal(&self, signal: i32) {
        // SAFETY: no preconditions. The id is ours until the child is waited for.
        unsafe { libc::kill(self.child.id().cast_signed(), signal) };
    }

    /// Sends it SIGKILL, and waits until it is gone. Its children stay.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Lets the process end, asserts that it succeeded, and returns what it wrote to standard
    /// error.
    pub fn finish(mut self) -> String {
        let complaints = self.complaints();
        assert!(self.child.wait().is_ok_and(|status| status.success()), "{complaints}");
        complaints
    }

    fn complaints(&mut self) -> String {
        self.input = None;
        let mut text = String::new();
        let mut errors = self.child.stderr.take().expect("its standard error");
        errors.read_to_string(&mut text).expect("text");
        text
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        self.kill();
    }
}
