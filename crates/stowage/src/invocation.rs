//! The ways in which the command is called: by its own name, by kubectl, and by a shell's Tab key.

use std::io::{self, Write};
use std::path::Path;

use clap::{Arg, Parser};
use clap_complete::Shell;

use crate::failure::Failure;

/// kubectl runs a program of this name for `kubectl stowage`.
const PLUGIN: &str = "kubectl-stowage";

/// kubectl runs a program of this name to complete `kubectl stowage`.
const PLUGIN_COMPLETER: &str = "kubectl_complete-stowage";
/// kubectl's directives for the shell: offer files too, or only these words.
const WITH_FILES: &str = ":0";
const WITHOUT_FILES: &str = ":4";

/// Reads the command line, or ends the process. Help names the command as the user typed it.
pub fn parse<Cli: Parser>() -> Cli {
    let mut arguments = std::env::args_os();
    let program = arguments.next().unwrap_or_default();
    let command = match Path::new(&program).file_name().and_then(|name| name.to_str()) {
        Some(PLUGIN) => Cli::command().bin_name("kubectl stowage"),
        Some(PLUGIN_COMPLETER) => {
            let typed = Vec::from_iter(arguments.map(|word| word.to_string_lossy().into_owned()));
            let words = completions(&Cli::command(), &typed);
            let directive = if words.is_empty() { WITH_FILES } else { WITHOUT_FILES };
            let written = words
                .iter()
                .map(String::as_str)
                .chain([directive])
                .try_for_each(|line| writeln!(io::stdout(), "{line}"));
            std::process::exit(written.is_err().into());
        }
        _ => Cli::command(),
    };
    Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

/// The subcommands, flags or values that the last of the words could become.
fn completions(root: &clap::Command, typed: &[String]) -> Vec<String> {
    let (last, before) = typed.split_last().map_or(("", typed), |(last, before)| (&**last, before));
    let command =
        before.iter().fold(root, |command, word| command.find_subcommand(word).unwrap_or(command));
    let spellings = |flag: &Arg| {
        flag.get_long()
            .map(|long| format!("--{long}"))
            .into_iter()
            .chain(flag.get_short().map(|short| format!("-{short}")))
    };
    let values = |argument: &Arg| {
        argument.get_possible_values().into_iter().map(|value| value.get_name().to_owned())
    };
    let is_last_typed = |flag: &&Arg| {
        flag.get_action().takes_values() && spellings(flag).any(|own| Some(&own) == before.last())
    };
    let mut words: Vec<String> = match command.get_arguments().find(is_last_typed) {
        Some(flag) => values(flag).collect(),
        None if last.starts_with('-') => command.get_arguments().flat_map(spellings).collect(),
        None => command
            .get_subcommands()
            .map(|own| own.get_name().to_owned())
            .chain(command.get_positionals().flat_map(values))
            .collect(),
    };
    words.retain(|word| word.starts_with(last));
    words
}

pub fn print_completion<Cli: Parser>(shell: Shell) -> Result<(), Failure> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "stowage", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
