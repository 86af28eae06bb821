//! `cargo xtask image`: the image that the chart runs.

use std::path::PathBuf;
use std::{env, fs, io, slice};

use crate::cargo::{self, cargo};
use crate::oci::{self, ARCHITECTURES, Architecture, Programs};
use crate::programs::run;

/// Writes `target/dist/stowage-VERSION-ARCH.oci.tar` for each of `names`, or else for this machine.
/// For several it also writes one that holds them all.
pub fn build(profile: &str, names: &[&str]) -> io::Result<()> {
    if let Some(name) = names.iter().find(|name| ARCHITECTURES.iter().all(|own| own.name != **name))
    {
        return Err(io::Error::other(format!("{name} is neither amd64 nor arm64")));
    }
    let is_wanted = |own: &&Architecture| {
        names.contains(&own.name) || (names.is_empty() && own.is_this_machine_s())
    };
    let wanted = ARCHITECTURES.iter().filter(is_wanted);
    let all = wanted.map(|own| compile(profile, own)).collect::<io::Result<Vec<_>>>()?;
    let dist = cargo::target()?.join("dist");
    fs::create_dir_all(&dist)?;
    let single = all.iter().map(|own| (own.architecture.name, slice::from_ref(own)));
    for (name, programs) in single.chain((all.len() > 1).then_some(("all", &all[..]))) {
        let archive = dist.join(format!("stowage-{}-{name}.oci.tar", env!("CARGO_PKG_VERSION")));
        oci::pack(programs, &archive)?;
        println!("{}", archive.display());
    }
    Ok(())
}

fn compile(profile: &str, architecture: &'static Architecture) -> io::Result<Programs> {
    let target = format!("{}-unknown-linux-gnu", architecture.cpu);
    // Messages about faults would otherwise hold this machine's paths, and the allocator its time.
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(env::home_dir()?.join(".cargo"))).unwrap_or_default();
    let rename = format!("{}=/cargo", home.display());
    let build = |profile: &str, package: &str, file: &str| -> io::Result<PathBuf> {
        let mut cargo = cargo();
        cargo.args([
            "build",
            "--locked",
            "--profile",
            profile,
            "--target",
            &target,
            "--package",
            package,
        ]);
        cargo.arg(format!("--config=target.{target}.linker={:?}", architecture.compiler()));
        cargo.env("CARGO_ENCODED_RUSTFLAGS", format!("--remap-path-prefix={rename}"));
        run(cargo
            .env("CFLAGS", format!("-ffile-prefix-map={rename}"))
            .env("SOURCE_DATE_EPOCH", "0"))?;
        Ok(cargo::target()?
            .join(&target)
            .join(if profile == "dev" { "debug" } else { profile })
            .join(file))
    };
    Ok(Programs {
        architecture,
        // Only a release build of it does without Rust's standard library.
        limiter: build("release", "stowage-limiter", "libstowage_limiter.so")?,
        stowage: build(profile, "stowage", "stowage")?,
    })
}
