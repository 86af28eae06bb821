//! The steps of `docs/add-a-device.md`, as they are written there.

use std::path::Path;
use std::process::Command;

use crate::{STOWAGE, doc};

/// Runs each `sh` block. Every line of a `text` block must be in the output of the one before it.
#[test]
fn the_guide_leads_from_nothing_to_a_bound_pod() {
    let (folder, guide) = (tempfile::tempdir().unwrap(), doc("add-a-device.md"));
    let programs = Path::new(STOWAGE).parent().unwrap().display();
    let path = format!("{programs}:{}", std::env::var("PATH").unwrap());
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut printed = Vec::new();
    for block in guide.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", script) => {
                let mut shell = Command::new("sh");
                let output = shell
                    .args(["-ec", script])
                    .current_dir(folder.path())
                    .env("PATH", &path)
                    .output()
                    .unwrap();
                assert!(
                    output.status.success(),
                    "{script}{}",
                    String::from_utf8_lossy(&output.stderr)
                );
                printed = String::from_utf8(output.stdout).unwrap().lines().map(words).collect();
            }
            ("text", expected) => {
                for line in expected.lines() {
                    assert!(printed.contains(&words(line)), "{line}\nis not in {printed:#?}");
                }
            }
            _ => {}
        }
    }
    assert!(printed.iter().any(|line| line.contains("running")), "{printed:#?}");
}

#[test]
fn the_guides_rule_is_the_one_in_the_source() {
    let guide = doc("add-a-device.md");
    let sources = [
        include_str!("../../../core/src/device/rules/uniform_slices.rs"),
        include_str!("../../../api/src/profile/rules.rs"),
    ];
    let blocks: Vec<_> =
        guide.split("```").filter_map(|block| block.strip_prefix("rust\n")).collect();
    assert_eq!(blocks.len(), sources.len());
    for (block, source) in blocks.iter().zip(sources) {
        assert!(block.lines().all(|line| source.contains(line.trim())), "{block}");
    }
}
