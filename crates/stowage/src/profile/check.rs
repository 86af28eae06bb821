//! A dry run of each profile: what its device plugin would be told about a sample pod.

use std::io::Write;

use serde_json::json;
use stowage_api::Translator;
use stowage_api::config::Config;
use stowage_api::file::{FileError, Source};
use stowage_api::profile::Loaded;
use stowage_api::wording::printable;
use stowage_sim::State;
use stowage_sim::manifest::Manifests;

use super::sample::{Pairs, Sample};
use crate::failure::Failure;

pub fn run<'a>(
    out: &mut impl Write,
    all: &[Loaded],
    config: &Config,
    chosen: impl Iterator<Item = &'a Loaded>,
) -> Result<(), Failure> {
    let profiles = all.iter().map(|loaded| loaded.profile.clone()).collect();
    let translator = Translator::new(profiles, config).map_err(Failure::Input)?;
    for Loaded { profile, source, .. } in chosen {
        let sample = Sample::of(profile);
        writeln!(out, "{}", printable(&format!("{} ({}) is valid.", profile.name, source.name)))?;
        section(out, "A sample node's annotations", &sample.node_annotations)?;
        section(out, "Its capacity", &sample.node_capacity)?;
        section(out, "A sample pod's limits", &sample.pod_limits)?;
        let annotations = place(&translator, &sample).map_err(|cause| {
            FileError::new(
                &source.name,
                format_args!("the sample pod of {} is not placed: {cause}", profile.name),
            )
        })?;
        section(out, "The annotations that the pod is bound with", &annotations)?;
        if let Some(lock) = &profile.lock {
            let value = if lock.names_pod { "<time>,default,sample" } else { "<time>" };
            section(
                out,
                "The node's lock meanwhile",
                &[(lock.key.clone(), value.to_owned())].into(),
            )?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn place(translator: &Translator, sample: &Sample) -> Result<Pairs, String> {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [sample.node(), sample.pod()]});
    let mut manifests = Manifests::default();
    let source = Source { name: "the sample".to_owned(), text: list.to_string() };
    manifests.add(&source).map_err(|error| error.to_string())?;
    let outcome =
        stowage_sim::simulate(translator, manifests).map_err(|error| error.to_string())?;
    let pod = outcome.pods.into_iter().next().unwrap_or_default();
    if pod.state == State::Running {
        Ok(pod.annotations)
    } else {
        Err(pod.message.unwrap_or_default())
    }
}

fn section(out: &mut impl Write, heading: &str, pairs: &Pairs) -> Result<(), Failure> {
    if !pairs.is_empty() {
        writeln!(out, "{heading}:")?;
    }
    for (key, value) in pairs {
        writeln!(out, "  {}", printable(&format!("{key}: {value}")))?;
    }
    Ok(())
}
