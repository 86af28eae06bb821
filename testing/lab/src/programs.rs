//! Finds the Kubernetes programs, Helm and Prometheus, and fetches them the first time.
//!
//! `xtask` compiles this file too, so it uses the standard library alone.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, iter};

/// Names a folder that already holds the programs.
const FOLDER_VARIABLE: &str = "STOWAGE_LAB_BIN";
const KUBERNETES_VERSION: &str = "1.34.3";
const ETCD_VERSION: &str = "3.4.16";
const HELM_VERSION: &str = "4.2.0";
const RATTLER: &str = "py-rattler==0.30.0";

const RATTLER_SCRIPT: &str = "
import asyncio, sys
from rattler import VirtualPackage, install, solve

async def main(prefix, *specs):
    records = await solve(['conda-forge'], specs, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)

asyncio.run(main(*sys.argv[1:]))
";

/// The folder that holds `etcd`, `kube-apiserver`, `kube-scheduler`, `kube-controller-manager`,
/// `kubelet` and `kubectl`.
pub fn folder() -> io::Result<PathBuf> {
    let packages: Vec<String> = ["server", "node", "client"]
        .into_iter()
        .map(|part| format!("kubernetes-{part}={KUBERNETES_VERSION}"))
        .chain(iter::once(format!("etcd={ETCD_VERSION}")))
        .collect();
    from_conda_forge(&format!("kubernetes-{KUBERNETES_VERSION}-etcd-{ETCD_VERSION}"), &packages)
}

/// Where `helm` is.
pub fn helm() -> io::Result<PathBuf> {
    let package = format!("kubernetes-helm={HELM_VERSION}");
    Ok(from_conda_forge(&format!("helm-{HELM_VERSION}"), &[package])?.join("helm"))
}

/// The folder that holds `prometheus` and `promtool`: one on the path, or else one unpacked from
/// the system's apt packages, as conda-forge has no `promtool`. `None` on a system without apt.
pub fn prometheus() -> io::Result<Option<PathBuf>> {
    if let Some(installed) = holding(&["prometheus", "promtool"]) {
        return Ok(Some(installed));
    }
    let prefix = from_apt("prometheus", "prometheus|promtool", "", "usr/bin/promtool")?;
    Ok(prefix.map(|prefix| prefix.join("usr/bin")))
}

/// The folder into which containerd, runc, busybox and the network plugins are unpacked. `None` on
/// a system without apt.
pub fn container_runtime() -> io::Result<Option<PathBuf>> {
    let packages = "containerd|runc|busybox-static|containernetworking-plugins";
    // Debian 12's containerd has neither CDI nor NRI. Debian 13's has both, and runs on Debian 12.
    let newer = r#"
        if ../usr/bin/containerd --version | grep -q ' 1[.]6[.]'; then
            mirror=$(apt indextargets --format '$(REPO_URI)' 'Codename: bookworm' | head -n 1)
            echo "deb $mirror trixie main" > ../newer.list
            newer() { apt -o Dir::Etc::SourceList="$PWD/../newer.list" -o Dir::Etc::SourceParts=- "$@"; }
            rm *.deb && newer update && newer download containerd/trixie
            dpkg-deb --extract containerd*.deb ..
        fi"#;
    from_apt("container-runtime-with-cdi", packages, newer, "usr/bin/containerd")
}

/// The folder on the path that holds all of `programs`.
fn holding(programs: &[&str]) -> Option<PathBuf> {
    let path = [FOLDER_VARIABLE, "PATH"].map(|name| env::var_os(name).unwrap_or_default());
    let mut folders = path.iter().flat_map(env::split_paths);
    folders.find(|folder| programs.iter().all(|program| folder.join(program).is_file()))
}

/// Unpacks the packages that match `pattern`, which must yield `program`, and caches them as `name`.
/// Needs no root and starts no service: apt keeps its lists in the cache meanwhile. The shell
/// commands in `then` run once the packages are unpacked.
fn from_apt(name: &str, pattern: &str, then: &str, program: &str) -> io::Result<Option<PathBuf>> {
    let script = r#"
        mkdir -p apt/partial && cd apt
        apt() { apt-get -qq -o Dir::State::Lists="$PWD" -o Dir::Cache="$PWD" "$@"; }
        apt update
        apt download "?name(\"^($1)$\")"
        for package in *.deb; do dpkg-deb --extract "$package" ..; done
        eval "$3"
        cd .. && rm -r apt && test -x "$2""#;
    let unpack = |_: &Path, prefix: &Path| {
        fs::create_dir_all(prefix)?;
        run(Command::new("sh")
            .args(["-ec", script, "sh", pattern, program, then])
            .current_dir(prefix))
    };
    holding(&["apt-get"]).map(|_| cached(name, unpack)).transpose()
}

/// The folder with the programs of `packages`, which are cached as `name`.
fn from_conda_forge(name: &str, packages: &[String]) -> io::Result<PathBuf> {
    if let Some(folder) = env::var_os(FOLDER_VARIABLE) {
        return Ok(folder.into());
    }
    let prefix =
        cached(name, |cache, prefix| install(cache, prefix, packages)).map_err(|cause| {
            io::Error::other(format!(
                "cannot fetch {name} from conda-forge: {cause}. Install micromamba or \
             Python 3 with venv, or set {FOLDER_VARIABLE} to a folder that holds the programs"
            ))
        })?;
    Ok(prefix.join("bin"))
}

/// The folder `name` in the cache, which `fetch` makes if need be, given the cache and that folder.
/// Several processes may ask at once: one fetches and the others wait.
fn cached(name: &str, fetch: impl FnOnce(&Path, &Path) -> io::Result<()>) -> io::Result<PathBuf> {
    let cache = cache_folder()?;
    fs::create_dir_all(&cache)?;
    let lock = File::create(cache.join("lock"))?;
    lock.lock()?;

    let prefix = cache.join(name);
    let complete = prefix.join(".complete");
    if !complete.exists() {
        eprintln!("Fetching {name} into {}", prefix.display());
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        fetch(&cache, &prefix)?;
        File::create(complete)?;
    }
    Ok(prefix)
}

fn cache_folder() -> io::Result<PathBuf> {
    env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .map(|cache| cache.join("stowage/lab"))
        .ok_or_else(|| io::Error::other("neither XDG_CACHE_HOME nor HOME is set"))
}

fn install(cache: &Path, prefix: &Path, packages: &[String]) -> io::Result<()> {
    let by_micromamba = run(Command::new("micromamba")
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge"])
        .arg("--prefix")
        .arg(prefix)
        .args(packages));
    match by_micromamba {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let venv = cache.join("rattler");
            let python = venv.join("bin/python");
            run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&venv))?;
            run(Command::new(&python).args(["-m", "pip", "install", "--quiet", RATTLER]))?;
            run(Command::new(&python).args(["-c", RATTLER_SCRIPT]).arg(prefix).args(packages))
        }
        outcome => outcome,
    }
}

/// Runs a command to its end, which must be a good one.
pub(crate) fn run(command: &mut Command) -> io::Result<()> {
    let program = command.get_program().display().to_string();
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(io::Error::other(format!("{program} ended with {status}"))),
        Err(error) => Err(io::Error::new(error.kind(), format!("{program}: {error}"))),
    }
}
