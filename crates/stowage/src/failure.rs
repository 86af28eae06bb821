//! How a command fails, and the exit status that says so.

use std::io;
use std::process::ExitCode;

use stowage_api::file::FileError;
use stowage_api::wording::printable;

/// Why a command did not do its job.
#[derive(Debug)]
pub enum Failure {
    /// Bad usage or an unreadable file.
    Input(String),
    /// Whoever read our output has stopped, as `head` does.
    OutputClosed,
    /// Anything else.
    Other(String),
}

impl Failure {
    pub fn report(self) -> ExitCode {
        let (message, status) = match self {
            Self::Input(message) => (message, 2),
            Self::Other(message) => (message, 1),
            Self::OutputClosed => return ExitCode::SUCCESS,
        };
        eprintln!("error: {}", printable(&message));
        ExitCode::from(status)
    }
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        Self::Input(error.to_string())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::OutputClosed,
            _ => Self::Other(error.to_string()),
        }
    }
}
