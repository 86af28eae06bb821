//! Finds pods' cgroups and writes their cpusets, under cgroup v1 or v2 and either driver.
//!
//! Under v2 the pod's own cgroup is written, and its containers inherit. Under v1 only containers
//! are: the runtime copies the pod's cpuset into a new one, and fails if that shrinks meanwhile.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use stowage_topology::CpuSet;

use super::assignment::{CpuAssignment, PodCpuset};

const CPUS: &str = "cpuset.cpus";
const MEMS: &str = "cpuset.mems";
/// Under v1, moves the pages that a container has touched already. Under v2 they always move.
const MIGRATE: &str = "cpuset.memory_migrate";
/// How far below the mount pods are looked for, and how far below a pod its cgroups are followed.
const MAX_DEPTH: usize = 8;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("there is no cgroup of pods below {}", .0.display())]
    NoPods(PathBuf),
    #[error("{}: {}", .0.display(), .1)]
    File(PathBuf, io::Error),
}

/// Writes the cpuset of every pod below `mount`, and returns the errors.
pub(super) fn apply(mount: &Path, assignment: &CpuAssignment) -> Vec<Error> {
    let is_v1 = mount.join("cpuset").is_dir();
    let mut pods = Vec::new();
    find_pods(&if is_v1 { mount.join("cpuset") } else { mount.to_owned() }, MAX_DEPTH, &mut pods);
    if pods.is_empty() && !assignment.by_pod.is_empty() {
        return vec![Error::NoPods(mount.to_owned())];
    }
    let mut errors = Vec::new();
    for (uid, pod) in pods {
        let wanted_cpuset = assignment.by_pod.get(&*uid).unwrap_or(&assignment.shared_cpuset);
        for cgroup in if is_v1 { children(&pod).collect() } else { vec![pod] } {
            // A container can be removed at any moment, and that is no error.
            errors.extend(
                write_cpuset(&cgroup, wanted_cpuset, is_v1).err().filter(|_| cgroup.exists()),
            );
        }
    }
    errors
}

fn children(cgroup: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|own| own.path())
}

fn find_pods(cgroup: &Path, depth: usize, found: &mut Vec<(String, PathBuf)>) {
    let is_among_pods = cgroup.iter().any(|part| part.to_string_lossy().contains("kubepods"));
    for child in children(cgroup) {
        let name = child.file_name().unwrap_or_default().to_string_lossy();
        match pod_uid(&name).filter(|_| is_among_pods) {
            Some(uid) => found.push((uid, child)),
            None if depth > 0 && (is_among_pods || name.starts_with("kube")) => {
                find_pods(&child, depth - 1, found);
            }
            None => {}
        }
    }
}

/// From `pod<uid>`, or from systemd's `kubepods-burstable-pod<uid with underscores>.slice`.
fn pod_uid(name: &str) -> Option<String> {
    match name.strip_suffix(".slice") {
        Some(slice) => Some(slice.rsplit_once("-pod")?.1.replace('_', "-")),
        None => name.strip_prefix("pod").map(str::to_owned),
    }
}

fn write_cpuset(cgroup: &Path, wanted_cpuset: &PodCpuset, is_v1: bool) -> Result<(), Error> {
    if !is_v1 {
        let set = |file, wanted: &CpuSet| replace(cgroup, file, &read(cgroup, file)?, wanted);
        set(CPUS, &wanted_cpuset.cpus)?;
        return wanted_cpuset.memory.as_ref().map_or(Ok(()), |zones| set(MEMS, zones));
    }
    set_nested(cgroup, CPUS, &wanted_cpuset.cpus, MAX_DEPTH)?;
    let Some(zones) = &wanted_cpuset.memory else { return Ok(()) };
    if read(cgroup, MEMS)? != *zones {
        write(cgroup, MIGRATE, "1")?;
    }
    set_nested(cgroup, MEMS, zones, MAX_DEPTH)
}

/// Under v1 a cpuset must at all times lie within its parent's and hold its children's.
fn set_nested(cgroup: &Path, file: &str, wanted: &CpuSet, depth: usize) -> Result<(), Error> {
    let current = read(cgroup, file)?;
    // An empty one is still being set up by the runtime.
    if current == *wanted || current.0.is_empty() {
        return Ok(());
    }
    let allowed = read(cgroup.parent().unwrap_or(cgroup), file)?;
    let wanted = CpuSet(&wanted.0 & &allowed.0);
    if wanted.0.is_empty() {
        let cause = io::Error::other(format!("what it is due lies outside its parent's {allowed}"));
        return Err(Error::File(cgroup.join(file), cause));
    }
    let nested: Vec<PathBuf> = children(cgroup).filter(|_| depth > 0).collect();
    if nested.is_empty() {
        return replace(cgroup, file, &current, &wanted);
    }
    let both = CpuSet(&current.0 | &wanted.0);
    replace(cgroup, file, &current, &both)?;
    nested.iter().try_for_each(|child| set_nested(child, file, &wanted, depth - 1))?;
    replace(cgroup, file, &both, &wanted)
}

fn read(cgroup: &Path, file: &str) -> Result<CpuSet, Error> {
    let file = cgroup.join(file);
    let set = fs::read_to_string(&file).and_then(|text| text.parse().map_err(io::Error::other));
    set.map_err(|error| Error::File(file, error))
}

fn replace(cgroup: &Path, file: &str, current: &CpuSet, wanted: &CpuSet) -> Result<(), Error> {
    if current == wanted { Ok(()) } else { write(cgroup, file, &wanted.to_string()) }
}

fn write(cgroup: &Path, file: &str, text: &str) -> Result<(), Error> {
    let file = cgroup.join(file);
    let opened = OpenOptions::new().write(true).truncate(true).open(&file);
    opened
        .and_then(|mut own| own.write_all(text.as_bytes()))
        .map_err(|error| Error::File(file, error))
}
