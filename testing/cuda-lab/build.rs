//! Links `tenant` as CUDA programs are linked: against stubs, with the driver found at run time.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const LIST: &str = "src/bin/tenant/functions.rs";

fn main() -> Result<(), Box<dyn Error>> {
    macro_rules! functions {
        ($($name:ident $version:literal,)*) => { [$(stringify!($name)),*] };
    }
    let functions = include!("src/bin/tenant/functions.rs");
    println!("cargo::rerun-if-changed={LIST}");
    let folder = PathBuf::from(env::var("OUT_DIR")?);
    for (soname, is_nvml) in [("libcuda.so.1", false), ("libnvidia-ml.so.1", true)] {
        let (source, stub) = (folder.join("stub.c"), folder.join(format!("stub-{soname}")));
        let names = functions.iter().filter(|name| name.starts_with("nvml") == is_nvml);
        fs::write(&source, names.map(|it| format!("void {it}(void) {{}}\n")).collect::<String>())?;
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", &format!("-Wl,-soname,{soname}"), "-o"]);
        if !compiler.arg(&stub).arg(source).status()?.success() {
            return Err(format!("cannot make a stub of {soname}").into());
        }
        println!("cargo::rustc-link-arg-bin=tenant={}", stub.display());
    }
    println!("cargo::rustc-link-arg-bin=tenant=-Wl,--disable-new-dtags,-rpath,$ORIGIN");
    Ok(())
}
