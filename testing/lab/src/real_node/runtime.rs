//! containerd, with one image of busybox that serves as sandbox and workload alike.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::json;

use crate::Process;

pub(super) const SOCKET: &str = "/run/containerd/containerd.sock";
pub(super) const IMAGE: &str = "localhost/busybox:1";
const LOG_LINES_SHOWN: usize = 8;

/// Writes a docker archive, given busybox and the manifest.
const BUILD_IMAGE: &str = r#"
    mkdir -p root/bin root/etc root/tmp && cp "$1" root/bin/busybox
    for name in $("$1" --list); do [ -e "root/bin/$name" ] || ln -s busybox "root/bin/$name"; done
    tar -C root -cf layer.tar .
    digest=$(sha256sum layer.tar | cut -d ' ' -f 1)
    echo "$2" | sed "s/DIGEST/$digest/" > config.json
    echo "$3" > manifest.json
    tar -cf image.tar manifest.json config.json layer.tar"#;

/// `programs` holds the unpacked packages, and `folder` is for its files.
pub(super) fn start(programs: &Path, folder: &Path) -> Process {
    let loopback = json!({"cniVersion": "0.3.1", "name": "lab", "plugins": [{"type": "loopback"}]});
    let networks = folder.join("networks");
    fs::create_dir(&networks).expect("a folder");
    fs::write(networks.join("loopback.conflist"), loopback.to_string()).expect("a network's file");
    let config = format!(
        r#"version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.nri.v1.nri"]
        disable = false
        [plugins."io.containerd.grpc.v1.cri"]
        enable_cdi = true
        cdi_spec_dirs = ["/var/run/cdi"]
        sandbox_image = "{IMAGE}"
        disable_apparmor = true
        restrict_oom_score_adj = true
        cni = {{bin_dir = {:?}, conf_dir = {networks:?}}}"#,
        programs.join("usr/lib/cni"),
    );
    fs::write(folder.join("containerd.toml"), config).expect("containerd's config");

    let own = ["usr/bin", "usr/sbin"].map(|folder| programs.join(folder));
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(own.into_iter().chain(env::split_paths(&inherited)));
    let mut command = Command::new(programs.join("usr/bin/containerd"));
    command.env("PATH", path.expect("a path")).arg("--config").arg(folder.join("containerd.toml"));
    let mut containerd = Process::spawn(&mut command, LOG_LINES_SHOWN);
    containerd.wait_until_ready(|| Path::new(SOCKET).exists());

    let config = json!({
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "os": "linux",
        "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "2147483647"]},
        "rootfs": {"type": "layers", "diff_ids": ["sha256:DIGEST"]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]);
    let mut build = Command::new("sh");
    build.args(["-ec", BUILD_IMAGE, "sh"]).arg(programs.join("bin/busybox"));
    build.args([config.to_string(), manifest.to_string()]);
    succeed(build.current_dir(folder));
    import(programs, &folder.join("image.tar"), &[]);
    containerd
}

pub(super) fn import(programs: &Path, archive: &Path, options: &[&str]) {
    let mut ctr = Command::new(programs.join("usr/bin/ctr"));
    ctr.args(["--address", SOCKET, "--namespace", "k8s.io", "images", "import"]);
    succeed(ctr.args(options).arg(archive));
}

fn succeed(command: &mut Command) {
    let output = command.output().expect("a program");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
