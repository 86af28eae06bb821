//! Writing a file that others may read at any moment.

use std::path::Path;
use std::{fs, io};

/// A reader sees the old content or the new, and never a part.
pub(crate) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("draft");
    fs::write(&draft, content)?;
    fs::rename(draft, path)
}
