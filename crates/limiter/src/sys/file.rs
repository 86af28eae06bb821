//! Files, their locks and their mappings.

use alloc::format;
use core::sync::atomic::AtomicU64;
use core::{mem, ptr, slice};

use super::OsError;

/// An open file. Dropping it leaves it open, because closing any descriptor of a file gives up all
/// of the process's locks on that file.
pub struct File(libc::c_int);

#[derive(Clone, Copy)]
pub enum Lock {
    Shared,
    Exclusive,
    None,
}

impl File {
    pub fn open(path: &str) -> Result<Self, OsError> {
        Self::open_with(path, libc::O_RDONLY)
    }

    /// Opens a file for reading and writing, and makes it for all users if it is not there.
    pub fn open_shared(path: &str) -> Result<Self, OsError> {
        match Self::open_with(path, libc::O_RDWR | libc::O_CREAT | libc::O_EXCL) {
            Ok(file) => {
                // SAFETY: the descriptor is open.
                unsafe { libc::fchmod(file.0, 0o666) };
                Ok(file)
            }
            Err(not_made) => Self::open_with(path, libc::O_RDWR | libc::O_NOFOLLOW)
                .map_err(|error| if error == OsError::NOT_FOUND { not_made } else { error }),
        }
    }

    fn open_with(path: &str, flags: libc::c_int) -> Result<Self, OsError> {
        let path = format!("{path}\0");
        let flags = flags | libc::O_CLOEXEC | libc::O_NONBLOCK;
        // SAFETY: the path ends in a NUL.
        let descriptor = unsafe { libc::open(path.as_ptr().cast(), flags, 0o666) };
        if descriptor < 0 { Err(OsError::last()) } else { Ok(Self(descriptor)) }
    }

    pub fn close(self) {
        // SAFETY: the descriptor is ours, and goes with `self`.
        unsafe { libc::close(self.0) };
    }

    pub fn read_at(&self, offset: usize, buffer: &mut [u8]) -> Result<usize, OsError> {
        // SAFETY: the pointer and the length are those of `buffer`.
        let read =
            unsafe { libc::pread(self.0, buffer.as_mut_ptr().cast(), buffer.len(), offset as _) };
        usize::try_from(read).map_err(|_| OsError::last())
    }

    pub fn write_at(&self, offset: usize, bytes: &[u8]) -> Result<usize, OsError> {
        // SAFETY: the pointer and the length are those of `bytes`.
        let written =
            unsafe { libc::pwrite(self.0, bytes.as_ptr().cast(), bytes.len(), offset as _) };
        usize::try_from(written).map_err(|_| OsError::last())
    }

    /// Sets this process's lock on one byte, unless another process's is in the way.
    pub fn try_lock(&self, byte: usize, lock: Lock) -> bool {
        // SAFETY: zeroes are a valid `flock`.
        let mut range: libc::flock = unsafe { mem::zeroed() };
        range.l_type = match lock {
            Lock::Shared => libc::F_RDLCK,
            Lock::Exclusive => libc::F_WRLCK,
            Lock::None => libc::F_UNLCK,
        } as _;
        (range.l_start, range.l_len) = (byte as _, 1);
        // SAFETY: `F_SETLK` reads one `flock`.
        unsafe { libc::fcntl(self.0, libc::F_SETLK, &range) == 0 }
    }

    /// Maps the first words of the file for the life of the process. Their disk space is allocated
    /// first, because a write to a hole on a full disk would kill the program.
    pub fn map(&self, words: usize) -> Result<&'static [AtomicU64], OsError> {
        let bytes = words * size_of::<AtomicU64>();
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the mapping is aligned, never unmapped, and reached only through atomics.
        unsafe {
            // glibc's `posix_fallocate` would fall back on writing zeroes, over another process's
            // counts.
            let sized = libc::fallocate(self.0, 0, 0, bytes as _) == 0
                || (OsError::last().0 != libc::ENOSPC && libc::ftruncate(self.0, bytes as _) == 0);
            if !sized {
                return Err(OsError::last());
            }
            match libc::mmap(ptr::null_mut(), bytes, access, libc::MAP_SHARED, self.0, 0) {
                libc::MAP_FAILED => Err(OsError::last()),
                start => Ok(slice::from_raw_parts(start.cast(), words)),
            }
        }
    }
}
