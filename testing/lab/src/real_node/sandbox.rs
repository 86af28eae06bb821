//! Runs the calling test again, in namespaces and cgroups of its own.
//!
//! Its processes and mounts end with the namespaces, and only loopback is up, so a kubelet in there
//! can change nothing on the machine and reach nothing beyond it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

/// Set in the sandbox, to the folder of the container runtime.
const INSIDE: &str = "STOWAGE_LAB_SANDBOX";
/// Printed once the test's body has run, which a filter that matches no test would not show.
const DONE: &str = "the sandboxed test has passed";

/// Joins the cgroups in `$CGROUPS`, and leaves the machine's namespaces.
const ENTER: &str = r#"
    for cgroup in $CGROUPS; do echo $$ > "$cgroup/cgroup.procs"; done
    exec unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc \
        sh -ec "$FURNISH" init "$@""#;

/// Hides the kubelet's fixed paths and the machine-wide settings that it would write. The shell
/// stays as the first process, which reaps the runtime's orphans.
const FURNISH: &str = r#"
    "$STOWAGE_LAB_SANDBOX/bin/busybox" ip link set lo up
    for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
    mount -t sysfs sysfs /sys
    mount -t tmpfs tmpfs /sys/fs/cgroup
    echo "$HIERARCHIES" | while read -r kind options folder; do
        mkdir -p "$folder" && mount -t "$kind" -o "$options" "$kind" "$folder"
    done
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        [ -e "/proc/sys/${setting%=*}" ] || continue
        file=$(mktemp -p /run) && echo "${setting#*=}" > "$file"
        mount --bind "$file" "/proc/sys/${setting%=*}"
    done
    mount --make-rshared /
    "$@"
    exit"#;

/// In the sandbox: the folder of the container runtime.
pub(super) fn runtime() -> Option<PathBuf> {
    env::var_os(INSIDE).map(PathBuf::from)
}

pub(super) fn report_done() {
    println!("{DONE}");
}

/// One mounted hierarchy of cgroups.
pub(super) struct Hierarchy {
    kind: String,
    options: String,
    mount: String,
    /// The cgroup that this process is in.
    own: PathBuf,
}

/// `None` unless the controllers are those of cgroup v1, of which any cgroup can have a child.
pub(super) fn hierarchies() -> Option<Vec<Hierarchy>> {
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    let hierarchy = |line: &str| {
        let [_, mount, kind @ ("cgroup" | "cgroup2"), options, ..] =
            line.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let own = memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let is_named = options.split(',').any(|it| Some(it) == controllers.split(',').next());
            (is_named || (controllers.is_empty() && kind == "cgroup2")).then_some(path)
        })?;
        let own = Path::new(mount).join(own.trim_start_matches('/'));
        Some(Hierarchy { kind: kind.into(), options: options.into(), mount: mount.into(), own })
    };
    let all: Vec<_> =
        fs::read_to_string("/proc/mounts").ok()?.lines().filter_map(hierarchy).collect();
    all.iter().any(|hierarchy| hierarchy.options.contains("cpuset")).then_some(all)
}

/// Panics if the test fails in there.
pub(super) fn run_again(runtime: &Path, hierarchies: &[Hierarchy]) {
    let cgroups: Vec<Cgroup> = hierarchies.iter().map(Cgroup::below).collect();
    let paths: Vec<_> = cgroups.iter().map(|cgroup| cgroup.0.display().to_string()).collect();
    let mounts: Vec<_> =
        hierarchies.iter().map(|it| format!("{} {} {}", it.kind, it.options, it.mount)).collect();
    let mut command = Command::new("sh");
    command.args(["-ec", ENTER, "sandbox"]).arg(env::current_exe().expect("this program"));
    match thread::current().name() {
        // A benchmark has no harness.
        None | Some("main") => command.args(env::args_os().skip(1)),
        Some(test) => command.args([test, "--exact", "--nocapture", "--include-ignored"]),
    };
    command.env(INSIDE, runtime).env("FURNISH", FURNISH).env("TMPDIR", "/run");
    command.env("CGROUPS", paths.join("\n")).env("HIERARCHIES", mounts.join("\n"));
    let output = command.output().expect("a shell");
    let printed = String::from_utf8_lossy(&output.stdout);
    print!("{}", printed.replace(DONE, ""));
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && printed.contains(DONE), "it failed in the sandbox");
}

/// A cgroup that is removed, with all below it, when dropped.
struct Cgroup(PathBuf);

impl Cgroup {
    fn below(Hierarchy { kind, own, .. }: &Hierarchy) -> Self {
        let folder = tempfile::Builder::new().prefix("stowage-lab-").tempdir_in(own);
        let cgroup = Self(folder.expect("a cgroup").keep());
        // A new cpuset of cgroup v1 is empty, and takes no process.
        for file in ["cpuset.cpus", "cpuset.mems"].iter().filter(|_| kind == "cgroup") {
            if let Ok(all) = fs::read(own.join(file)) {
                fs::write(cgroup.0.join(file), all).expect(file);
            }
        }
        cgroup
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        fn remove(cgroup: &Path) -> std::io::Result<()> {
            let entries = fs::read_dir(cgroup)?.flatten().map(|entry| entry.path());
            entries.filter(|path| path.is_dir()).try_for_each(|child| remove(&child))?;
            fs::remove_dir(cgroup)
        }
        if let Err(error) = remove(&self.0) {
            eprintln!("cannot remove the cgroup {}: {error}", self.0.display());
        }
    }
}
