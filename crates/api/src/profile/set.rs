//! The profiles in force: built-in ones, then users' files, then the config's changes to both.

use super::Profile;
use crate::config::Config;
use crate::file::{FileError, Source};

const BUILT_IN: [(&str, &str); 2] = [
    ("nvidia", include_str!("../../../../profiles/nvidia.yaml")),
    ("mydevice", include_str!("../../../../profiles/mydevice.yaml")),
];

/// The files of the profiles that ship in the binary.
pub fn built_in() -> impl Iterator<Item = Source> {
    let source = |(name, text): (&str, &str)| Source {
        name: format!("built-in profile {name}"),
        text: text.to_owned(),
    };
    BUILT_IN.into_iter().map(source)
}

/// Reads and checks every profile. A file replaces an earlier profile of the same name.
pub fn load(files: &[Source], config: &Config) -> Result<Vec<Profile>, FileError> {
    let mut loaded: Vec<(String, Profile)> = Vec::new();
    for source in built_in().chain(files.iter().cloned()) {
        let mut profile: Profile = source.parse()?;
        config.adjust(&mut profile)?;
        check(&profile).map_err(|cause| FileError::new(&source.name, cause))?;
        loaded.retain(|(_, earlier)| earlier.name != profile.name);
        loaded.push((source.name, profile));
    }
    for (position, (file, profile)) in loaded.iter().enumerate() {
        for (other_file, other) in &loaded[..position] {
            if let Some(name) = shared_name(profile, other) {
                let cause = format!(
                    "{name} is taken by {other_file}: rename it, or replace that profile with `name: {}`",
                    other.name
                );
                return Err(FileError::new(file, cause));
            }
        }
    }
    Ok(loaded.into_iter().map(|(_, profile)| profile).collect())
}

fn check(profile: &Profile) -> Result<(), String> {
    if profile.word.is_empty() || profile.word.contains([',', ':', ';']) {
        return Err("word: must not be empty or contain a comma, colon or semicolon".to_owned());
    }
    if profile.units.memory == 0 || profile.units.whole_cores == 0 {
        return Err("units: memory and wholeCores must be at least 1".to_owned());
    }
    match profile.resources.all().find(|name| !name.contains('/')) {
        Some(name) => Err(format!("resources: {name:?} needs a domain, as in example.com/{name}")),
        None => Ok(()),
    }
}

fn shared_name<'a>(one: &'a Profile, other: &Profile) -> Option<&'a str> {
    let mut names = one.resources.all().chain([&*one.record.allocated]);
    names.find(|name| {
        *name == other.record.allocated || other.resources.all().any(|own| own == *name)
    })
}
