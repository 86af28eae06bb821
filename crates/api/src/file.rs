//! Reads the files that users hand us.

use std::fmt;
use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::yaml;

/// The largest config or profile, in bytes.
const SETTINGS_LIMIT: u64 = 4 << 20;

/// A file that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileError {
    /// The file, as the user named it.
    pub file: String,
    /// The line, counted from one.
    pub line: Option<u64>,
    /// What is wrong, in words for the user.
    pub cause: String,
}

impl FileError {
    /// An error about the file as a whole.
    pub fn new(file: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self { file: file.to_string(), line: None, cause: cause.to_string() }
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.cause),
            None => write!(f, "{}: {}", self.file, self.cause),
        }
    }
}

impl std::error::Error for FileError {}

/// A file's name and its text.
#[derive(Clone, Debug)]
pub struct Source {
    /// The file, as the user named it.
    pub name: String,
    /// The contents, decoded and without a byte-order mark.
    pub text: String,
}

impl Source {
    /// Reads a config or a profile.
    pub fn settings(path: &Path) -> Result<Self, FileError> {
        Self::open(path, SETTINGS_LIMIT)
    }

    /// Reads a file of at most `limit` bytes.
    pub fn open(path: &Path, limit: u64) -> Result<Self, FileError> {
        let name = path.display().to_string();
        let file = std::fs::File::open(path).map_err(|error| FileError::new(&name, error))?;
        if file.metadata().is_ok_and(|metadata| metadata.len() > limit) {
            return Err(too_large(&name, limit));
        }
        Self::read(name, file, limit)
    }

    /// Reads UTF-8, or UTF-16 with a byte-order mark, of at most `limit` bytes.
    pub fn read(name: String, from: impl Read, limit: u64) -> Result<Self, FileError> {
        let mut bytes = Vec::new();
        from.take(limit + 1)
            .read_to_end(&mut bytes)
            .map_err(|error| FileError::new(&name, error))?;
        if bytes.len() as u64 > limit {
            return Err(too_large(&name, limit));
        }
        let text = encoding_rs::UTF_8.decode(&bytes).0.into_owned();
        Ok(Self { name, text })
    }

    /// The text as one YAML document.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, FileError> {
        serde_saphyr::from_str_with_options(&self.text, yaml::options(self))
            .map_err(|error| yaml::explain(self, &error))
    }
}

fn too_large(name: &str, limit: u64) -> FileError {
    FileError::new(name, format_args!("larger than the limit of {} MiB", limit >> 20))
}
