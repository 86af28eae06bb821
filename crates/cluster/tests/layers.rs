//! Holds the driver to the shape that its module header draws.

use std::fs;
use std::path::{Path, PathBuf};

/// The driver's modules from the bottom up. Each may import only modules that come before it.
const MODULES: [&str; 15] = [
    "work_queue",
    "progress",
    "fence",
    "events",
    "informer",
    "handle",
    "pods",
    "locks",
    "evictor",
    "takeover",
    "marks",
    "binder",
    "status",
    "nodes",
    "handlers",
];

fn driver() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src/driver")
}

/// The path and the text of a module's file, or of every file in its folder.
fn sources(module: &Path) -> Vec<(PathBuf, String)> {
    let Ok(entries) = fs::read_dir(module) else {
        let file = module.with_extension("rs");
        let text = fs::read_to_string(&file).expect("a module's source");
        return vec![(file, text)];
    };
    entries.flatten().flat_map(|entry| sources(&entry.path())).collect()
}

#[test]
fn driver_does_no_io_and_knows_no_metrics() {
    for (file, text) in sources(&driver()) {
        for name in ["stowage_observe", "prometheus", "tokio", "std::fs", "Instant", "::now()"] {
            assert!(!text.contains(name), "{} uses {name}", file.display());
        }
    }
}

#[test]
fn component_imports_only_those_below_it_and_never_the_driver() {
    for (position, module) in MODULES.iter().enumerate() {
        for (file, text) in sources(&driver().join(module)) {
            let above = MODULES[position + 1..].iter().chain(&["front_end"]);
            let mut paths = above.flat_map(|it| [format!("super::{it}"), format!("driver::{it}")]);
            assert_eq!(paths.find(|path| text.contains(path)), None, "in {}", file.display());
            let mut words = text.split(|character: char| !character.is_alphanumeric());
            assert!(words.all(|word| word != "Driver"), "{} names Driver", file.display());
        }
    }
}
