//! Reads manifests: files, folders or a stream; YAML or JSON; documents or lists.

mod document;
mod tree;

use std::collections::BTreeMap;
use std::path::Path;

use serde_saphyr::Spanned;
use stowage_api::file::{FileError, Source};

use self::document::Document;
pub(crate) use self::document::{Broken, Item};

/// The largest input, in bytes. A YAML dump of 5,000 nodes and 150,000 pods is about a gigabyte.
pub const SIZE_LIMIT: u64 = 4 << 30;
/// How deeply YAML may nest. JSON may nest 128 deep.
const DEPTH_LIMIT: usize = 100;
/// How many keys and values the aliases of one file may stand for.
const ALIAS_LIMIT: usize = 5_000_000;

/// Everything that was read, in the order in which it was read.
#[derive(Default)]
pub struct Manifests {
    pub(crate) items: Vec<Item>,
    /// How many objects of each kind were passed over.
    pub skipped: BTreeMap<String, usize>,
}

impl Manifests {
    /// Reads a file, or every YAML and JSON file below a folder in order of name.
    pub fn add_path(&mut self, path: &Path) -> Result<(), FileError> {
        if !path.is_dir() {
            return self.add(&Source::open(path, SIZE_LIMIT)?);
        }
        let is_hidden = |entry: &walkdir::DirEntry| {
            entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        let entries = walkdir::WalkDir::new(path).sort_by_file_name().into_iter();
        let mut found = false;
        for entry in entries.filter_entry(|entry| !is_hidden(entry)) {
            let entry = entry.map_err(|error| FileError::new(path.display(), error))?;
            let ending = entry.path().extension().unwrap_or_default().to_ascii_lowercase();
            if ["yaml", "yml", "json"].iter().any(|known| ending == *known)
                && entry.path().is_file()
            {
                // A folder may hold a config or a kustomization beside its manifests.
                self.read(&Source::open(entry.path(), SIZE_LIMIT)?, true)?;
                found = true;
            }
        }
        let nothing =
            || FileError::new(path.display(), "the folder has no .yaml, .yml or .json file");
        found.then_some(()).ok_or_else(nothing)
    }

    /// Reads text in which every document must be a Kubernetes object.
    pub fn add(&mut self, source: &Source) -> Result<(), FileError> {
        self.read(source, false)
    }

    fn read(&mut self, source: &Source, skip_kindless: bool) -> Result<(), FileError> {
        for (line, items) in documents(source)? {
            let refuse =
                |cause| Err(FileError { line: Some(line), ..FileError::new(&source.name, cause) });
            for item in items {
                match item {
                    Item::Stray => return refuse("expected a Kubernetes object, found plain text"),
                    Item::Kindless(_) if !skip_kindless => {
                        return refuse("an object here has no `kind`");
                    }
                    Item::Kindless(_) => {
                        *self.skipped.entry("without a kind".to_owned()).or_default() += 1
                    }
                    Item::Skipped(kind) => *self.skipped.entry(kind).or_default() += 1,
                    item => self.items.push(item),
                }
            }
        }
        Ok(())
    }
}

/// Each document's first line and its items.
type Documents = Vec<(u64, Vec<Item>)>;

fn documents(source: &Source) -> Result<Documents, FileError> {
    let start = source.text.trim_start();
    let opened = start.trim_start_matches(|c: char| c == '{' || c == '[' || c.is_whitespace());
    // YAML in flow style starts with a brace too, but its first key has no quotes.
    let is_json =
        start.starts_with(['{', '[']) && opened.starts_with('"') && !start.contains("\n---");
    if is_json { json_documents(source) } else { yaml_documents(source) }
}

fn json_documents(source: &Source) -> Result<Documents, FileError> {
    let mut stream =
        serde_json::Deserializer::from_str(&source.text).into_iter::<Document<false>>();
    let (mut documents, mut line, mut offset) = (Vec::new(), 1, 0);
    let lines = |text: &str| text.bytes().filter(|byte| *byte == b'\n').count() as u64;
    while let Some(document) = stream.next() {
        let document = document.map_err(|error| FileError {
            line: Some(error.line() as u64),
            ..FileError::new(&source.name, error)
        })?;
        let text = &source.text[offset..stream.byte_offset()];
        documents.push((line + lines(text) - lines(text.trim_start()), document.0));
        (line, offset) = (line + lines(text), stream.byte_offset());
    }
    Ok(documents)
}

fn yaml_documents(source: &Source) -> Result<Documents, FileError> {
    // The file's size bounds everything but what aliases add.
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: DEPTH_LIMIT,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_documents: usize::MAX,
            max_aliases: ALIAS_LIMIT,
            max_anchors: ALIAS_LIMIT,
            max_merge_keys: ALIAS_LIMIT,
            enforce_alias_anchor_ratio: false,
            max_total_scalar_bytes: source.text.len() + (256 << 20),
            max_total_comment_bytes: usize::MAX,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: ALIAS_LIMIT },
        strict_booleans: true,
        with_snippet: false,
    };
    let documents: Vec<Spanned<Document<true>>> =
        serde_saphyr::from_str_multiple_with_options(&source.text, options)
            .map_err(|error| FileError::from_yaml(&source.name, &error))?;
    Ok(documents
        .into_iter()
        .map(|document| (document.referenced.line(), document.value.0))
        .collect())
}
