//! The profiles in force: built-in ones, then users' files, with the config's changes to both.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use serde_json::Value;

use super::check::{check, exclusive_names};
use super::{Profile, document};
use crate::config::Config;
use crate::file::{FileError, Source};

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../../../profiles/", $name, ".yaml")))),*]
    };
}

const BUILT_IN: &[(&str, &str)] = files![
    "nvidia",
    "amd",
    "ascend",
    "biren",
    "cambricon",
    "enflame-drs",
    "enflame-gcu",
    "hygon",
    "iluvatar",
    "kunlun-vxpu",
    "kunlun-xpu",
    "metax-gpu",
    "metax-sgpu",
    "mthreads",
    "mydevice",
    "neuron",
    "vastai"
];

/// A profile in force, and where it came from.
#[derive(Clone, Debug)]
pub struct Loaded {
    /// The profile, with its variant and the config applied.
    pub profile: Profile,
    /// The name in its file, which the variants of a family share.
    pub family: String,
    /// The file that defines it.
    pub source: Source,
    /// A document that gives the same profile without variants or a config.
    pub document: Value,
}

/// The files of the profiles that ship in the binary.
pub fn built_in() -> impl Iterator<Item = Source> {
    BUILT_IN.iter().map(|(name, text)| Source {
        name: format!("built-in profile {name}"),
        text: (*text).to_owned(),
    })
}

/// Reads and checks every profile. A file replaces an earlier profile of the same name.
pub fn load(files: &[Source], config: &Config) -> Result<Vec<Profile>, FileError> {
    Ok(load_with_sources(files, config)?.into_iter().map(|loaded| loaded.profile).collect())
}

/// Like [`load`], but keeps each profile's source for `stowage profile`.
pub fn load_with_sources(files: &[Source], config: &Config) -> Result<Vec<Loaded>, FileError> {
    static PARSED: LazyLock<Result<Vec<Family>, FileError>> =
        LazyLock::new(|| built_in().map(parse).collect());
    let own = files.iter().cloned().map(parse).collect::<Result<Vec<_>, _>>()?;
    let mut families: Vec<&Family> = Vec::new();
    for family in PARSED.as_ref().map_err(FileError::clone)?.iter().chain(&own) {
        families.retain(|earlier| earlier.written.name != family.written.name);
        families.push(family);
    }
    config.check(families.iter().map(|family| &family.written))?;
    let mut all: Vec<Loaded> = Vec::new();
    for family in families {
        for loaded in expand(family, config)? {
            all.retain(|earlier| earlier.profile.name != loaded.profile.name);
            all.push(loaded);
        }
    }
    check_clashes(&all, config)?;
    let in_use = all.iter().flat_map(|loaded| loaded.profile.resources.all());
    let in_use: HashSet<String> = in_use.map(str::to_owned).collect();
    all.iter_mut().for_each(|own| own.profile.retired.retain(|name, _| !in_use.contains(name)));
    Ok(all)
}

/// A profile's file, before its variants and the config are merged into it.
struct Family {
    source: Source,
    tree: Value,
    written: Profile,
}

fn parse(source: Source) -> Result<Family, FileError> {
    let tree: Value = source.parse::<Option<Value>>()?.unwrap_or_default();
    if !tree.is_object() {
        let cause = "holds no profile: `stowage profile new` prints one to start from";
        return Err(FileError::new(&source.name, cause));
    }
    let written = document::read(&mut tree.clone()).map_err(|cause| FileError {
        // Untyped JSON has no line numbers, but parsing the YAML again fails at the same key.
        line: source.parse::<Profile>().err().and_then(|error| error.line),
        ..FileError::new(&source.name, cause)
    })?;
    Ok(Family { source, tree, written })
}

/// The file's one profile, or one for each of its variants.
fn expand(family: &Family, config: &Config) -> Result<Vec<Loaded>, FileError> {
    let Family { source, tree, written } = family;
    let mut expanded: Vec<Loaded> = Vec::new();
    for changes in config.changes(written)? {
        let mut document = tree.clone();
        if let Value::Object(keys) = &mut document {
            keys.remove("variants");
        }
        let mut within = String::new();
        if let Some(variant) = &changes.variant {
            document["name"] = variant["word"].as_str().unwrap_or(&written.name).into();
            document::merge(&mut document, variant);
            within = format!("variant {}: ", document["name"]);
        }
        changes.apply(&mut document);
        let read = document::read(&mut document).and_then(|own| check(&own).map(|()| own));
        let profile = read.map_err(|cause| {
            let in_file = || FileError::new(&source.name, format_args!("{within}{cause}"));
            changes.as_config_error(&cause).unwrap_or_else(in_file)
        })?;
        expanded.push(Loaded {
            profile,
            family: written.name.clone(),
            source: source.clone(),
            document,
        });
    }
    Ok(expanded)
}

fn check_clashes(all: &[Loaded], config: &Config) -> Result<(), FileError> {
    let mut owners: HashMap<&str, &Loaded> = HashMap::new();
    for loaded in all {
        for (path, name) in exclusive_names(&loaded.profile) {
            let Some(other) = owners.insert(name, loaded) else { continue };
            let (one, two) = (&other.profile.name, &loaded.profile.name);
            let in_config = || {
                let both = format!("{name} would belong to both {one} and {two}: rename it");
                config.error_about_value(name, &both)
            };
            let in_file = || {
                let cause = format!(
                    "{path}: {name} is taken by {}: rename it, or replace that profile with `name: {one}`",
                    other.source.name
                );
                FileError::new(&loaded.source.name, cause)
            };
            let is_own = loaded.source.text.contains(name) && other.source.text.contains(name);
            return Err(if is_own { in_file() } else { in_config().unwrap_or_else(in_file) });
        }
    }
    Ok(())
}
