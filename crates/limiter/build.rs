//! Links the library so that it loads on any glibc from 2.17, whichever it is built on.
//!
//! `sys::glibc` needs `dlvsym` without a version, as glibc 2.17's loader stops a program for a versioned
//! symbol that is not in its library, even a weak one. So the linker is shown a stand-in that has
//! `dlvsym`, before it sees libc. The stand-in has the name of the loader, which every program has.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("CARGO_CFG_TARGET_OS")? != "linux" || env::var("CARGO_CFG_TARGET_ENV")? != "gnu" {
        return Ok(());
    }
    let loader = match &*env::var("CARGO_CFG_TARGET_ARCH")? {
        "x86_64" => "ld-linux-x86-64.so.2",
        _ => "ld-linux-aarch64.so.1",
    };
    let folder = PathBuf::from(env::var("OUT_DIR")?);
    let source = folder.join("loader.c");
    fs::write(&source, "void dlvsym(void) {}\nchar _r_debug;\n")?;
    let compiler = env::var("RUSTC_LINKER").unwrap_or_else(|_| "cc".into());
    let status = Command::new(&compiler)
        .args(["-shared", "-fPIC", "-nostdlib", &format!("-Wl,-soname,{loader}"), "-o"])
        .args([folder.join("libloader.so"), source])
        .status()?;
    if !status.success() {
        return Err(format!("{compiler} ended with {status}").into());
    }
    // Only the build that ships does without std, which needs more of the real loader.
    if env::var("PROFILE")? == "release" {
        println!("cargo::rustc-link-search=native={}", folder.display());
        println!("cargo::rustc-link-lib=dylib=loader");
    }
    println!("cargo::rustc-link-lib=dylib=c");
    // The address of a hook must be ours even if another preloaded library exports the same name,
    // and a missing symbol must stop the build, not every program of a container.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-Bsymbolic,-z,defs,-z,nodelete");
    Ok(())
}
