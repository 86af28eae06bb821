//! Files that a flag asks us to write.
//!
//! A slip such as `--report nodes.yaml jobs.yaml` must not cost the user a file. So the only files
//! that are ever replaced are empty ones, and those that the same flag wrote before.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::failure::Failure;

/// How many bytes of an existing file are searched for [`OutputFormat::signature`].
const SIGNATURE_WITHIN: u64 = 1 << 20;

/// What one flag writes.
pub struct OutputFormat {
    pub flag: &'static str,
    /// What messages call such a file.
    pub noun: &'static str,
    /// The extensions that the file's name may have, the usual one first.
    pub extensions: &'static [&'static str],
    /// The text with which every such file starts.
    pub prefix: &'static str,
    /// Text that tells our file from another program's in the same format.
    pub signature: &'static str,
}

/// A path at which writing destroys nothing.
pub struct OutputFile<'a>(&'a Path);

impl<'a> OutputFile<'a> {
    /// Call this before any work, so that a refusal comes at once. An input of `-` is standard input.
    pub fn check<'i>(
        path: &'a Path,
        format: &OutputFormat,
        inputs: impl IntoIterator<Item = &'i Path>,
    ) -> Result<Self, Failure> {
        let checked = check_name(path, format).and_then(|()| match fs::metadata(path) {
            Ok(existing) => check_existing(path, &existing, format, inputs),
            Err(error) if error.kind() == io::ErrorKind::NotFound => check_folder(path),
            Err(error) => Err(error.to_string()),
        });
        match checked {
            Ok(()) => Ok(Self(path)),
            Err(cause) => {
                Err(Failure::Input(format!("{} {}: {cause}", format.flag, path.display())))
            }
        }
    }

    pub fn write(&self, contents: &str) -> Result<(), Failure> {
        fs::write(self.0, contents)
            .map_err(|error| Failure::Other(format!("cannot write {}: {error}", self.0.display())))
    }
}

fn check_name(path: &Path, format: &OutputFormat) -> Result<(), String> {
    let extension = path.extension().unwrap_or_default();
    if format.extensions.iter().any(|allowed| extension.eq_ignore_ascii_case(allowed)) {
        return Ok(());
    }
    let (noun, usual) = (format.noun, format.extensions[0]);
    Err(format!("this flag names the {noun} to write, and the name must end in .{usual}"))
}

fn check_folder(path: &Path) -> Result<(), String> {
    match path.parent().filter(|folder| !folder.as_os_str().is_empty() && !folder.is_dir()) {
        Some(folder) => Err(format!("there is no folder {}", folder.display())),
        None => Ok(()),
    }
}

fn check_existing<'i>(
    path: &Path,
    existing: &Metadata,
    format: &OutputFormat,
    inputs: impl IntoIterator<Item = &'i Path>,
) -> Result<(), String> {
    if !existing.is_file() {
        return Err("it is not a regular file".to_owned());
    }
    for input in inputs {
        let input = if input == Path::new("-") { Path::new("/dev/stdin") } else { input };
        let identity = |file: &Metadata| (file.dev(), file.ino());
        if fs::metadata(input).is_ok_and(|file| identity(&file) == identity(existing)) {
            return Err(format!("that would overwrite the input {}", input.display()));
        }
    }
    let mut start = Vec::new();
    File::open(path)
        .and_then(|file| file.take(SIGNATURE_WITHIN).read_to_end(&mut start))
        .map_err(|error| error.to_string())?;
    let start = String::from_utf8_lossy(&start);
    if start.is_empty() || (start.starts_with(format.prefix) && start.contains(format.signature)) {
        return Ok(());
    }
    let noun = format.noun;
    Err(format!("the file exists and is not an earlier {noun}; remove it, or choose another name"))
}
