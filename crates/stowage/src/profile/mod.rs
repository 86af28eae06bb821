//! `stowage profile`

mod check;
mod sample;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use serde_json::Value;
use stowage_api::config::Config;
use stowage_api::file::Source;
use stowage_api::profile::{self, Loaded};

use crate::failure::Failure;
use crate::table;

const STARTING_FILE: &str = include_str!("new.yaml");

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Config file; HAMi's device config works as it is
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A device profile to use beside the built-in ones; may be repeated
    #[arg(long = "profile", global = true, value_name = "FILE")]
    profiles: Vec<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the profiles that are in force
    List,
    /// Print a profile's file, with any changes from the config
    Show {
        /// A name that `list` prints
        name: String,
    },
    /// Print a commented profile to start from
    New {
        /// The device's name
        #[arg(default_value = "acme", value_parser = plain_name)]
        name: String,
    },
    /// Check profiles, and place a sample pod on a sample node for each
    Check {
        /// Profiles' files; with none, all profiles that are in force
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Print the JSON Schema of a profile's file
    Schema,
}

fn plain_name(name: &str) -> Result<String, &'static str> {
    let is_plain = |word: &str| {
        !word.is_empty() && word.chars().all(|own| matches!(own, 'a'..='z' | '0'..='9'))
    };
    let fits =
        name.len() <= 40 && name.starts_with(char::is_lowercase) && name.split('-').all(is_plain);
    fits.then(|| name.to_owned())
        .ok_or("use up to 40 lower-case letters, digits and dashes, a letter first")
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let mut out = BufWriter::new(io::stdout().lock());
    match &args.command {
        Command::List => list(&mut out, &args.load(&[])?.0)?,
        Command::Show { name } => out.write_all(show(&args.load(&[])?.0, name)?.as_bytes())?,
        Command::New { name } => {
            let text = STARTING_FILE.replace("ACME", &name.to_uppercase()).replace("acme", name);
            out.write_all(text.as_bytes())?;
        }
        Command::Check { files } => {
            let (all, config) = args.load(files)?;
            let named: Vec<String> =
                args.profiles.iter().chain(files).map(|own| own.display().to_string()).collect();
            let chosen =
                all.iter().filter(|own| named.is_empty() || named.contains(&own.source.name));
            check::run(&mut out, &all, &config, chosen)?;
        }
        Command::Schema => out.write_all(profile::schema().as_bytes())?,
    }
    Ok(out.flush()?)
}

impl Args {
    fn load(&self, more: &[PathBuf]) -> Result<(Vec<Loaded>, Config), Failure> {
        let config = self.config.as_deref().map(|path| Config::parse(&Source::settings(path)?));
        let config = config.transpose()?.unwrap_or_default();
        let files = self.profiles.iter().chain(more).map(|path| Source::settings(path));
        let files = files.collect::<Result<Vec<_>, _>>()?;
        Ok((profile::load_with_sources(&files, &config)?, config))
    }
}

fn list(out: &mut impl Write, all: &[Loaded]) -> io::Result<()> {
    let rows = all.iter().map(|Loaded { profile, source, .. }| {
        let (count, rules) = (profile.resources.count.clone(), profile.rules.names().join(", "));
        [profile.name.clone(), profile.word.clone(), count, rules, source.name.clone()]
    });
    table::print(out, ["NAME", "WORD", "COUNT RESOURCE", "RULES", "FROM"], rows)
}

/// The profile's file with its comments or, if variants or the config change it, the resulting
/// document.
fn show(all: &[Loaded], name: &str) -> Result<String, Failure> {
    let is_name = |own: &str| own.eq_ignore_ascii_case(name);
    if let Some(Loaded { source, document, .. }) = all.iter().find(|own| is_name(&own.profile.name))
    {
        if source.parse::<Value>()? == *document {
            return Ok(source.text.clone());
        }
        return serde_saphyr::to_string(document)
            .map_err(|error| Failure::Other(error.to_string()));
    }
    let family = all.iter().find(|own| is_name(&own.family)).map(|own| own.source.text.clone());
    family.ok_or_else(|| {
        Failure::Input(format!("no profile is called {name:?}: `stowage profile list` names them"))
    })
}
