//! Reads manifests: files, folders or a stream; YAML or JSON; documents or lists.
//!
//! A dump of a large cluster is several gigabytes, so the items of a list are converted one by one
//! as they are parsed, and only what scheduling needs is kept.

mod document;
mod dump;
mod folder;
mod item;
mod operators;
mod schema;
mod unknown_fields;
mod value;

use std::collections::BTreeMap;
use std::path::Path;

use serde_saphyr::Spanned;
use stowage_api::file::{FileError, Source};
use stowage_api::yaml;

use self::document::Document;
pub(crate) use self::item::{Broken, Item};
use self::unknown_fields::IgnoredFields;

/// The largest input, in bytes. A YAML dump of 5,000 nodes and 150,000 pods is about a gigabyte.
pub const SIZE_LIMIT: u64 = 4 << 30;

const MOST_WARNINGS: usize = 200;

/// Everything that was read, in the order in which it was read.
#[derive(Default)]
pub struct Manifests {
    pub(crate) items: Vec<Item>,
    /// How many objects of each kind were skipped, because they have no bearing on scheduling.
    pub skipped: BTreeMap<String, usize>,
    ignored_fields: IgnoredFields,
    file_warnings: Vec<String>,
}

impl Manifests {
    /// Reads a file, or every YAML and JSON file below a folder in order of name.
    pub fn add_path(&mut self, path: &Path) -> Result<(), FileError> {
        if !path.is_dir() {
            return if self.add_dump(path) {
                Ok(())
            } else {
                self.add(&Source::open(path, SIZE_LIMIT)?)
            };
        }
        for file in folder::manifest_files(path, &mut self.file_warnings)? {
            // A folder may hold a config or a kustomization beside its manifests.
            if !self.add_dump(&file) {
                self.read(&Source::open(&file, SIZE_LIMIT)?, true)?;
            }
        }
        Ok(())
    }

    /// Reads text in which every document must be a Kubernetes object.
    pub fn add(&mut self, source: &Source) -> Result<(), FileError> {
        if source.text.trim().is_empty() {
            // A `kubectl get` that failed leaves an empty file behind.
            self.file_warnings.push(format!("{} is empty", source.name));
        }
        self.read(source, false)
    }

    /// What may be missing from the input: broken links, empty files and unknown fields.
    pub fn warnings(&self) -> Vec<String> {
        self.file_warnings.iter().cloned().chain(self.ignored_fields.warnings()).collect()
    }

    /// A copy of the objects that new pods refer to or get their defaults from.
    pub fn definitions(&self) -> Self {
        Self {
            items: self.items.iter().filter_map(Item::as_definition).collect(),
            ..Self::default()
        }
    }

    /// Returns false, and reads nothing, if the file is no large dump.
    fn add_dump(&mut self, path: &Path) -> bool {
        let Some(documents) = dump::read(path) else { return false };
        for document in documents {
            self.ignored_fields.merge(document.ignored_fields);
            document.items.into_iter().for_each(|item| self.keep(item));
        }
        true
    }

    fn keep(&mut self, item: Item) {
        match item {
            Item::Several(items) => items.into_iter().for_each(|item| self.keep(item)),
            Item::Warning(text) if self.file_warnings.contains(&text) => {}
            Item::Warning(_) if self.file_warnings.len() >= MOST_WARNINGS => {}
            Item::Warning(text) => self.file_warnings.push(text),
            Item::Skipped(kind) => *self.skipped.entry(kind).or_default() += 1,
            item => self.items.push(item),
        }
    }

    fn read(&mut self, source: &Source, skip_kindless: bool) -> Result<(), FileError> {
        for (line, document) in documents(source)? {
            let refuse =
                |cause| Err(FileError { line: Some(line), ..FileError::new(&source.name, cause) });
            self.ignored_fields.merge(document.ignored_fields);
            for item in document.items {
                match item {
                    Item::Stray => return refuse("expected a Kubernetes object, found plain text"),
                    Item::Kindless(_) if !skip_kindless => {
                        return refuse("an object here has no `kind`");
                    }
                    Item::Kindless(_) => {
                        *self.skipped.entry("without a kind".to_owned()).or_default() += 1
                    }
                    item => self.keep(item),
                }
            }
        }
        Ok(())
    }
}

/// Each document, after the number of its first line.
type Documents = Vec<(u64, Document)>;

fn documents(source: &Source) -> Result<Documents, FileError> {
    let start = source.text.trim_start();
    let opened = start.trim_start_matches(|c: char| c == '{' || c == '[' || c.is_whitespace());
    // YAML in flow style starts with a brace too, but its first key has no quotes.
    let is_json =
        start.starts_with(['{', '[']) && opened.starts_with('"') && !start.contains("\n---");
    if is_json { json_documents(source) } else { yaml_documents(source) }
}

fn json_documents(source: &Source) -> Result<Documents, FileError> {
    let mut stream = serde_json::Deserializer::from_str(&source.text).into_iter::<Document>();
    let (mut documents, mut line, mut offset) = (Vec::new(), 1, 0);
    let lines = |text: &str| text.bytes().filter(|byte| *byte == b'\n').count() as u64;
    while let Some(document) = stream.next() {
        let document = document.map_err(|error| FileError {
            line: Some(error.line() as u64),
            ..FileError::new(&source.name, format_args!("not valid JSON: {error}"))
        })?;
        let text = &source.text[offset..stream.byte_offset()];
        documents.push((line + lines(text) - lines(text.trim_start()), document));
        (line, offset) = (line + lines(text), stream.byte_offset());
    }
    Ok(documents)
}

fn yaml_documents(source: &Source) -> Result<Documents, FileError> {
    let mut options = yaml::options(source);
    options.strict_booleans = true;
    let parse = || serde_saphyr::from_str_multiple_with_options(&source.text, options);
    let documents: Vec<Spanned<Document>> =
        value::YAML_SOURCE.set(source, parse).map_err(|error| yaml::explain(source, &error))?;
    Ok(documents.into_iter().map(|document| (document.referenced.line(), document.value)).collect())
}
