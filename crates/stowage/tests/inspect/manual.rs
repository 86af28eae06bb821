//! The manual's commands, manifests and links.

use std::process::Command;

use crate::*;

/// Each page's path in the repository, and its text.
fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let all = docs.chain(
        ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(|name| repository().join(name)),
    );
    all.filter(|path| path.extension().is_some_and(|own| own == "md"))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Runs a line in a shell that finds `stowage`, and returns all that it printed.
fn shell(folder: &Path, line: &str) -> String {
    let programs = format!(
        "{}:{}",
        Path::new(STOWAGE).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut shell = Command::new("bash");
    shell.current_dir(folder).env("PATH", programs).args([
        "-o",
        "pipefail",
        "-c",
        &format!("exec 2>&1; {line}"),
    ]);
    let output = shell.output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{line}: {printed}");
    printed
}

/// In `shown`, a line of three dots stands for any lines.
fn is_shown(printed: &str, shown: &str) -> bool {
    let (printed, shown) = (format!("{}\n", printed.trim_end()), format!("{}\n", shown.trim_end()));
    let parts = Vec::from_iter(shown.split("...\n"));
    let rest = parts.iter().try_fold(&*printed, |rest, part| Some(rest.split_once(part)?.1));
    rest.is_some()
        && printed.starts_with(parts[0])
        && printed.ends_with(parts[parts.len() - 1])
        && (parts.len() > 1 || printed == shown)
}

/// A YAML block whose first line is a comment with a file's name is saved under that name first.
#[test]
fn every_session_prints_what_the_page_shows() {
    let (mut commands, mut wrong) = (0, Vec::new());
    for (path, page) in pages() {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(repository().join("examples"), folder.path().join("examples"))
            .unwrap();
        for block in blocks(&page, "yaml") {
            let name = block
                .lines()
                .next()
                .and_then(|line| line.strip_prefix("# "))
                .filter(|name| name.ends_with(".yaml") && !name.contains(' '));
            name.inspect(|name| fs::write(folder.path().join(name), block).unwrap());
        }
        for block in blocks(&page, "console") {
            for step in format!("\n{block}").split("\n$ ").skip(1) {
                let (line, shown) = step.split_once('\n').unwrap_or((step, ""));
                let printed = shell(folder.path(), line);
                commands += 1;
                wrong.extend(
                    (!is_shown(&printed, shown))
                        .then(|| format!("{}\n$ {line}\n{printed}", path.display())),
                );
            }
        }
    }
    assert!(wrong.is_empty() && commands >= 20, "{commands} commands\n{}", wrong.join("\n"));
}

#[test]
fn every_manifest_is_read_without_a_complaint() {
    let mut read = 0;
    for (page, text) in pages() {
        for block in blocks(&text, "yaml")
            .filter(|block| block.lines().any(|line| line.starts_with("kind: ")))
        {
            let (status, out, said) = stowage(&["simulate", path(&file_with(block))]);
            let has_complaint = ["unknown field", "cannot be read", "refused"]
                .iter()
                .any(|words| out.contains(words) || said.contains(words));
            assert!(status == 0 && !has_complaint, "{}\n{block}{out}{said}", page.display());
            read += 1;
        }
    }
    assert!(read >= 10, "{read}");
}

/// These need a cluster or run for ever, so only their words are checked. `--help` ends a valid command line.
#[test]
fn every_other_command_of_ours_has_only_flags_that_exist() {
    let mut checked = 0;
    for (page, text) in pages() {
        for line in blocks(&text, "sh")
            .flat_map(str::lines)
            .flat_map(|line| line.split(" #").take(1))
            .flat_map(|line| line.split('|'))
        {
            let Some(words) = line.trim().trim_start_matches("kubectl ").strip_prefix("stowage ")
            else {
                continue;
            };
            let words = words
                .split_whitespace()
                .take_while(|word| !["\\", ">", "&"].contains(word))
                .map(|word| word.trim_matches(['\'', '"']));
            let (status, _, said) = stowage(&Vec::from_iter(words.chain(["--help"])));
            assert_eq!(status, 0, "{}: {line}: {said}", page.display());
            checked += 1;
        }
    }
    assert!(checked >= 15, "{checked}");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_that_exist() {
    let anchor = |heading: &str| {
        heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-")
            .replace(|own: char| !own.is_alphanumeric() && !"-_".contains(own), "")
    };
    let mut broken = Vec::new();
    for (page, text) in pages() {
        for target in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|target| !target.contains("://"))
        {
            let (file, fragment) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                fs::read_to_string(&file)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == fragment)
            };
            broken.extend(
                (!file.exists() || !(fragment.is_empty() || has_heading()))
                    .then(|| format!("{}: {target}", page.display())),
            );
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_index_lists_every_page() {
    let index = fs::read_to_string(repository().join("docs/README.md")).unwrap();
    for name in pages()
        .iter()
        .filter(|(path, _)| path.parent().unwrap().ends_with("docs"))
        .map(|(path, _)| path.file_name().unwrap().to_str().unwrap())
    {
        assert!(name == "README.md" || index.contains(&format!("]({name}")), "{name}");
    }
}
