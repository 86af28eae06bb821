//! The limits within which YAML is read, and what a user is told when it cannot be.
//!
//! The YAML library's own messages are written for programmers, so the common mistakes are
//! recognised by the error's type and by the line that it points to.

use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::{
    Error, ExternalMessageSource, MessageFormatter, NonFiniteFloatPolicy, Options,
    UserMessageFormatter,
};

use crate::file::{FileError, Source};
use crate::wording::Figure;

/// How deeply maps and lists may nest.
const DEPTH_LIMIT: usize = 100;
/// How many keys and values the anchors of one file may hold. Each takes some 160 bytes of memory.
const ANCHOR_LIMIT: usize = 1_000_000;
/// How many keys and values the aliases of one file may stand for.
const ALIAS_LIMIT: usize = 5_000_000;
/// How many bytes of text anchors and aliases may repeat, beyond the size of the file itself.
const ALIAS_BYTES_LIMIT: usize = 256 << 20;

/// How lines start that get into a file by accident, and what they are.
const FOREIGN_LINES: [(&str, &str); 5] = [
    ("<<<<<<<", "the marker of an unresolved merge conflict"),
    ("=======", "the marker of an unresolved merge conflict"),
    (">>>>>>>", "the marker of an unresolved merge conflict"),
    ("```", "a Markdown code fence"),
    ("//", "a `//` comment, which neither YAML nor JSON has"),
];

/// The reader's options. The size of the file bounds everything but what anchors and aliases add.
pub fn options(source: &Source) -> Options {
    let text_limit = source.text.len() + ALIAS_BYTES_LIMIT;
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: DEPTH_LIMIT,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_documents: usize::MAX,
            max_aliases: ALIAS_LIMIT,
            max_anchors: ANCHOR_LIMIT,
            max_merge_keys: ALIAS_LIMIT,
            max_recorded_anchor_events: ANCHOR_LIMIT,
            enforce_alias_anchor_ratio: false,
            max_total_scalar_bytes: text_limit,
            max_recorded_anchor_bytes: text_limit,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: ALIAS_LIMIT },
        // The library also limits how many comments may follow each other, unless it drops them.
        emit_comments: false,
        // An unquoted commit hash such as 1234e567 looks like a number that is too large.
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        ignore_binary_tag_for_string: true,
        with_snippet: false,
    }
}

/// The line of an error in `source`, and its cause in plain words.
pub fn explain(source: &Source, error: &Error) -> FileError {
    let line = error.location().map(|location| location.line()).filter(|line| *line > 0);
    let mut error = error.without_snippet();
    while let Error::AliasError { error: inner, .. } = error {
        error = inner;
    }
    let cause = exceeded_limit(error).or_else(|| duplicate_key(error));
    if cause.is_none()
        && let Some((line, cause)) = line.and_then(|line| suspect_text(&source.text, line))
    {
        return FileError { line: Some(line), ..FileError::new(&source.name, cause) };
    }
    let cause = cause
        .or_else(|| syntax_mistake(error))
        .unwrap_or_else(|| UserMessageFormatter.format_message(error).into_owned());
    FileError { line, ..FileError::new(&source.name, cause) }
}

fn parser_error(error: &Error) -> Option<&ErrorKind> {
    let Error::ExternalMessage { source, .. } = error else { return None };
    let ExternalMessageSource::Parser(error) = &**source else { return None };
    Some(error.kind())
}

fn exceeded_limit(error: &Error) -> Option<String> {
    let too_deep = || format!("maps and lists nest deeper than the limit of {DEPTH_LIMIT} levels");
    let too_many = |subject: &str, limit: usize| {
        let limit = Figure(limit as i128);
        format!("{subject} more than the limit of {limit} keys and values")
    };
    Some(match error {
        Error::Budget { breach, .. } => match breach {
            BudgetBreach::Depth { .. } => too_deep(),
            BudgetBreach::Anchors { .. } | BudgetBreach::RecordedAnchorEvents { .. } => {
                too_many("the anchors (&name) hold", ANCHOR_LIMIT)
            }
            BudgetBreach::Aliases { .. } | BudgetBreach::MergeKeys { .. } => {
                too_many("the aliases (*name) stand for", ALIAS_LIMIT)
            }
            BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => format!(
                "anchors and aliases repeat more than the limit of {} MiB of text",
                ALIAS_BYTES_LIMIT >> 20
            ),
            _ => return None,
        },
        Error::AliasReplayLimitExceeded { .. } => {
            too_many("the aliases (*name) stand for", ALIAS_LIMIT)
        }
        _ if matches!(parser_error(error)?, ErrorKind::RecursionLimitExceeded) => too_deep(),
        _ => return None,
    })
}

fn duplicate_key(error: &Error) -> Option<String> {
    let Error::DuplicateMappingKey { key: Some(key), .. } = error else { return None };
    let hint = match key.as_str() {
        "apiVersion" | "kind" => "a line with `---` is probably missing between two objects",
        _ => "remove one, or check the indentation and the `-` of each list item",
    };
    Some(format!("the key `{key}` appears twice: {hint}"))
}

/// Looks for text that is hard to see or is not YAML, and returns its line and what is wrong with
/// it. The parser may report such text up to two lines late.
fn suspect_text(text: &str, reported_line: u64) -> Option<(u64, String)> {
    let numbered = (1..=reported_line).zip(text.lines());
    let lines = Vec::from_iter(numbered.skip(reported_line.saturating_sub(3) as usize));
    lines.into_iter().rev().find_map(|(number, line)| Some((number, suspect_line(line)?)))
}

fn suspect_line(line: &str) -> Option<String> {
    // Comments and quoted text may hold anything.
    let plain = line.split(['#', '"', '\'']).next().unwrap_or_default();
    if plain.contains("{{") {
        let advice = "render the file first, for example with `helm template`";
        return Some(format!("this line has a template placeholder, `{{{{ ... }}}}`; {advice}"));
    }
    let is_special_space =
        |letter: &char| !letter.is_ascii() && (letter.is_whitespace() || *letter == '\u{200b}');
    if let Some(code) = plain.chars().find(is_special_space).map(u32::from) {
        return Some(format!(
            "this line has a no-break or other special space (U+{code:04X}); use an ordinary one"
        ));
    }
    let (_, what) = FOREIGN_LINES.iter().find(|(mark, _)| plain.trim_start().starts_with(mark))?;
    Some(format!("this line is {what}; remove it"))
}

fn syntax_mistake(error: &Error) -> Option<String> {
    let cause = match error {
        Error::Unexpected { expected: "string scalar", .. } => {
            "found a map or a list where a key or a single value belongs"
        }
        Error::UnknownAnchor { .. } => {
            "this alias (*name) has no anchor (&name) before it; quote a value that starts with `*`"
        }
        Error::MultipleDocuments { .. } => "this file must hold one document, with no second `---`",
        Error::MergeValueNotMapOrSeqOfMaps { .. } => "`<<` takes a map, or a list of maps",
        _ => match parser_error(error)? {
            ErrorKind::MappingValueNotAllowed | ErrorKind::InvalidColonPlacement => {
                "unexpected `:`; check this line's indentation and the colon of the line above, \
                 or quote a value that contains `: `"
            }
            ErrorKind::SimpleKeyExpected | ErrorKind::InvalidSimpleKey => {
                "expected `key: value`, with a space after the colon"
            }
            ErrorKind::ExpectedBlockMappingKey
            | ErrorKind::ExpectedBlockSequenceEntry
            | ErrorKind::InvalidIndentation => {
                "this line does not line up with the keys or list items above it, \
                 or has text after a closing quote or bracket"
            }
            ErrorKind::BlockSequenceEntryNotAllowed => {
                "a list item (`- `) cannot start here; put it on a line of its own"
            }
            ErrorKind::TabNotAllowed
            | ErrorKind::TabInBlockIndentation
            | ErrorKind::TabInIndentation
            | ErrorKind::TabAtBlockScalarStart
            | ErrorKind::TabInPlainScalar => "YAML is indented with spaces, and this is a tab",
            ErrorKind::UnclosedQuotedScalar
            | ErrorKind::DocumentIndicatorInQuotedScalar
            | ErrorKind::InvalidQuotedScalarIndent => "a quote on or above this line is not closed",
            _ => return None,
        },
    };
    Some(cause.to_owned())
}
