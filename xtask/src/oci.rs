//! Packs built programs as an OCI image, with `tar` and no container engine.
//!
//! Nothing in it depends on the time, the user or the folder, so the same programs give the same
//! bytes. The live tests compile this file too, and run the image that it makes.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
/// The binary needs the first three. NVIDIA's NVML, which the agent loads, needs the others too.
const LIBRARIES: [&str; 6] =
    ["libc.so.6", "libgcc_s.so.1", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1"];

/// A processor that there is an image for.
pub struct Architecture {
    /// As OCI and Kubernetes name it.
    pub name: &'static str,
    /// As Rust and GCC name it.
    pub cpu: &'static str,
    loader: &'static str,
}

pub const ARCHITECTURES: [Architecture; 2] = [
    Architecture { name: "amd64", cpu: "x86_64", loader: "lib64/ld-linux-x86-64.so.2" },
    Architecture { name: "arm64", cpu: "aarch64", loader: "lib/ld-linux-aarch64.so.1" },
];

impl Architecture {
    pub fn is_this_machine_s(&self) -> bool {
        self.cpu == std::env::consts::ARCH
    }

    /// The C compiler that links for it.
    pub fn compiler(&self) -> String {
        if self.is_this_machine_s() { "cc".into() } else { format!("{}-linux-gnu-gcc", self.cpu) }
    }

    /// The copy of a library that the programs were linked against.
    fn library(&self, name: &str) -> io::Result<PathBuf> {
        let path = output(Command::new(self.compiler()).arg(format!("-print-file-name={name}")))?;
        Ok(path.trim().into())
    }
}

/// What one architecture's image holds of ours.
pub struct Programs {
    pub architecture: &'static Architecture,
    pub stowage: PathBuf,
    pub limiter: PathBuf,
}

/// Writes an archive of an OCI image layout, whose one image has the version as its tag.
pub fn pack(all: &[Programs], archive: &Path) -> io::Result<()> {
    let work = archive.with_extension("work");
    if work.exists() {
        fs::remove_dir_all(&work)?;
    }
    let layout = Layout(work.join("layout"));
    fs::create_dir_all(layout.0.join("blobs/sha256"))?;
    let image = |own: &Programs| layout.add_image(own, &work.join(own.architecture.name));
    let mut image = match &all.iter().map(image).collect::<io::Result<Vec<_>>>()?[..] {
        [only] => only.clone(),
        several => layout.add_json(INDEX, &index(several))?,
    };
    image["annotations"] = json!({"org.opencontainers.image.ref.name": VERSION});
    fs::write(layout.0.join("index.json"), index(&[image]).to_string())?;
    fs::write(layout.0.join("oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#)?;
    tar(&layout.0, archive)?;
    fs::remove_dir_all(work)
}

fn index(manifests: &[Value]) -> Value {
    json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests})
}

/// A folder of blobs. Each method returns the descriptor of what it has added.
struct Layout(PathBuf);

impl Layout {
    fn add_image(&self, programs: &Programs, root: &Path) -> io::Result<Value> {
        let Architecture { name, cpu, .. } = programs.architecture;
        let libraries = format!("usr/lib/{cpu}-linux-gnu");
        fill(root, programs, &libraries)?;
        tar(root, &self.draft())?;
        let layer = self.add_draft("application/vnd.oci.image.layer.v1.tar")?;
        let config = json!({
            "architecture": name,
            "os": "linux",
            "config": {
                "User": "65532:65532",
                "Entrypoint": ["stowage"],
                // NVIDIA's toolkit puts NVML into one of these, as it is on the host.
                "Env": ["PATH=/usr/local/bin", format!("LD_LIBRARY_PATH=/{libraries}:/usr/lib64:/usr/lib")],
            },
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        });
        let config = self.add_json("application/vnd.oci.image.config.v1+json", &config)?;
        let manifest =
            json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer]});
        let mut image = self.add_json(MANIFEST, &manifest)?;
        image["platform"] = json!({"architecture": name, "os": "linux"});
        Ok(image)
    }

    fn add_json(&self, media_type: &str, value: &Value) -> io::Result<Value> {
        fs::write(self.draft(), value.to_string())?;
        self.add_draft(media_type)
    }

    fn add_draft(&self, media_type: &str) -> io::Result<Value> {
        let (line, size) =
            (output(Command::new("sha256sum").arg(self.draft()))?, self.draft().metadata()?.len());
        let digest: String = line.chars().skip_while(|it| *it == '\\').take(64).collect();
        fs::rename(self.draft(), self.0.join("blobs/sha256").join(&digest))?;
        Ok(json!({"mediaType": media_type, "digest": format!("sha256:{digest}"), "size": size}))
    }

    fn draft(&self) -> PathBuf {
        self.0.join("draft")
    }
}

fn fill(
    root: &Path,
    Programs { architecture, stowage, limiter }: &Programs,
    libraries: &str,
) -> io::Result<()> {
    let add = |from: &Path, to: &str, mode| {
        let path = root.join(to);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::copy(from, &path)
            .map_err(|error| io::Error::other(format!("{}: {error}", from.display())))?;
        fs::set_permissions(path, Permissions::from_mode(mode))
    };
    add(stowage, "usr/local/bin/stowage", 0o755)?;
    // The agent looks for the limiter beside itself.
    add(limiter, "usr/local/bin/libstowage_limiter.so", 0o644)?;
    let loader = architecture.loader;
    add(&architecture.library(loader.rsplit('/').next().unwrap_or(loader))?, loader, 0o755)?;
    for name in LIBRARIES {
        add(&architecture.library(name)?, &format!("{libraries}/{name}"), 0o644)?;
    }
    // NVIDIA's hooks write the loader's cache into etc, and Kubernetes mounts its token below var/run.
    for folder in ["etc", "run", "var", "usr/share/doc/stowage"] {
        fs::create_dir_all(root.join(folder))?;
    }
    symlink("../run", root.join("var/run"))?;
    fs::write(root.join("usr/share/doc/stowage/LICENSE"), include_str!("../../LICENSE"))
}

fn tar(folder: &Path, archive: &Path) -> io::Result<()> {
    let mut tar = Command::new("tar");
    tar.args(["--create", "--format=ustar", "--sort=name", "--mtime=@0", "--mode=u=rwX,go=rX,a-s"]);
    tar.args(["--owner=0", "--group=0", "--numeric-owner", "--force-local", "--file"]).arg(archive);
    output(tar.arg("--directory").arg(folder).arg(".")).map(drop)
}

fn output(command: &mut Command) -> io::Result<String> {
    let program = command.get_program().display().to_string();
    let failed = |cause: String| io::Error::other(format!("{program}: {cause}"));
    let output = command.output().map_err(|error| failed(error.to_string()))?;
    let [out, errors] =
        [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    if output.status.success() { Ok(out) } else { Err(failed(errors)) }
}
