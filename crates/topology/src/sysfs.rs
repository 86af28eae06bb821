//! Reads the kernel's small text files.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::CpuSet;

/// No more is read of any file. Of `/proc/cpuinfo` only the first CPU is needed.
const READ_LIMIT: u64 = 64 << 10;

/// A file that every machine has is missing or makes no sense.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", file.display())]
pub struct Error {
    /// The path of the file, with the root folder.
    pub file: PathBuf,
    /// What is wrong with it.
    pub cause: String,
}

impl Error {
    pub(crate) fn new(file: &Path, cause: impl ToString) -> Self {
        Self { file: file.to_owned(), cause: cause.to_string() }
    }
}

fn read(file: &Path) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(128);
    File::open(file)?.take(READ_LIMIT).read_to_end(&mut bytes)?;
    // Some kernels end a mask with a NUL.
    Ok(String::from_utf8_lossy(&bytes)
        .trim_matches(|c: char| c == '\0' || c.is_whitespace())
        .to_owned())
}

/// The file's text, unless it is missing or empty.
pub(crate) fn text(file: &Path) -> Option<String> {
    read(file).ok().filter(|text| !text.is_empty())
}

pub(crate) fn number<T: std::str::FromStr>(file: &Path) -> Option<T> {
    text(file)?.parse().ok()
}

/// The set in the first of these files that exists. Kernels differ in which they have.
pub(crate) fn cpus(folder: &Path, names: &[&str]) -> Result<CpuSet, Error> {
    for name in names {
        let file = folder.join(name);
        let is_mask =
            matches!(*name, "thread_siblings" | "core_siblings" | "core_cpus" | "package_cpus")
                || name.ends_with("map");
        match read(&file) {
            Ok(text) if is_mask => {
                return CpuSet::from_mask(&text).map_err(|cause| Error::new(&file, cause));
            }
            Ok(text) => return text.parse().map_err(|cause| Error::new(&file, cause)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(Error::new(&file, error)),
        }
    }
    Err(Error::new(&folder.join(names.first().unwrap_or(&"")), "no such file"))
}

/// The entries named `prefix`, a number and `suffix`, in order of that number.
pub(crate) fn numbered(folder: &Path, prefix: &str, suffix: &str) -> Vec<(u32, PathBuf)> {
    let numbered = |entry: fs::DirEntry| {
        let number =
            entry.file_name().to_str()?.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok()?;
        Some((number, entry.path()))
    };
    let mut entries: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().filter_map(numbered).collect();
    entries.sort();
    entries
}
