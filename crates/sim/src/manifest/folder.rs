//! Finds the manifests below a folder.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use stowage_api::file::FileError;
use walkdir::WalkDir;

/// The YAML and JSON files below `root` that are not hidden, in order of name.
///
/// Links are followed. A file or folder that can be reached in several ways counts once, which also
/// ends every loop. A link that leads nowhere is added to `warnings`, unless its name says that it
/// stands for a manifest: that is an error, like any other manifest that cannot be opened.
pub(super) fn manifest_files(
    root: &Path,
    warnings: &mut Vec<String>,
) -> Result<Vec<PathBuf>, FileError> {
    let (mut files, mut visited) = (Vec::new(), HashSet::new());
    let entries = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
    let entries = entries.filter_entry(|entry| {
        let path = entry.path();
        let is_wanted = entry.file_type().is_dir() || has_manifest_extension(path);
        (entry.depth() == 0 || (is_wanted && !is_hidden(path)))
            && visited.insert(path.canonicalize().unwrap_or_else(|_| path.to_owned()))
    });
    for entry in entries {
        match entry {
            Ok(entry) if entry.file_type().is_file() => files.push(entry.into_path()),
            Ok(_) => {}
            Err(error) => {
                // A loop is the one error without a cause, and its files are read anyway.
                let Some(cause) = error.io_error() else { continue };
                let path = error.path().unwrap_or(root);
                if path != root && is_hidden(path) {
                    continue;
                }
                if !path.is_symlink() || path.exists() || has_manifest_extension(path) {
                    return Err(FileError::new(path.display(), cause));
                }
                warnings.push(format!("the link {} cannot be followed: {cause}", path.display()));
            }
        }
    }
    if files.is_empty() {
        return Err(FileError::new(root.display(), "the folder has no .yaml, .yml or .json file"));
    }
    Ok(files)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn has_manifest_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
}
