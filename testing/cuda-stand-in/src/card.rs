//! The cards, and what all processes share of them.

use std::ffi::{CStr, c_void};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::{mem, process, ptr};

use crate::{MIB, OUT_OF_MEMORY, Outcome};

/// From lines of `UUID MIB MULTIPROCESSORS LISTING`.
pub static CARDS: LazyLock<Vec<Card>> = LazyLock::new(|| {
    let folder = own_folder();
    let list = fs::read_to_string(folder.join("cards")).expect("a list of cards");
    list.lines().map(|line| Card::open(&folder, line)).collect()
});

pub struct Card {
    pub uuid: String,
    pub bytes: u64,
    pub multiprocessors: u64,
    /// NVML lists processes by their own ids (0), by other ids (1), or not at all (2).
    pub listing: u64,
    pub shared: &'static Shared,
}

#[repr(C)]
pub struct Shared {
    used: AtomicU64,
    pub peak: AtomicU64,
    /// When all queued kernels will have ended.
    pub free_at: AtomicU64,
    processes: [Process; 512],
}

#[repr(C)]
struct Process {
    id: AtomicU64,
    bytes: AtomicU64,
}

impl Card {
    fn open(folder: &Path, line: &str) -> Self {
        let (uuid, figures) = line.split_once(' ').expect("a UUID");
        let mut figures = figures.split(' ').map(|it| it.parse::<u64>().expect("a number"));
        let [mib, multiprocessors, listing] = [(); 3].map(|()| figures.next().expect("a figure"));
        let mut options = File::options();
        let file = options.read(true).append(true).create(true).open(folder.join(uuid));
        let file = file.expect("the card's file");
        let (size, access) = (size_of::<Shared>(), libc::PROT_READ | libc::PROT_WRITE);
        file.set_len(size as u64).expect("room for the card's file");
        // SAFETY: zeroes are a valid `Shared`, and the mapping is never undone.
        let shared = unsafe {
            let at =
                libc::mmap(ptr::null_mut(), size, access, libc::MAP_SHARED, file.as_raw_fd(), 0);
            assert_ne!(at, libc::MAP_FAILED);
            &*at.cast()
        };
        Self { uuid: uuid.into(), bytes: mib * MIB, multiprocessors, listing, shared }
    }

    pub fn take(&self, bytes: u64) -> Outcome {
        self.processes();
        let grow = |used: u64| used.checked_add(bytes).filter(|&it| it <= self.bytes);
        let before = self.shared.used.try_update(SeqCst, SeqCst, grow).or(Err(OUT_OF_MEMORY))?;
        self.shared.peak.fetch_max(before + bytes, SeqCst);
        self.own().bytes.fetch_add(bytes, SeqCst);
        Ok(())
    }

    pub fn give(&self, bytes: u64) {
        self.own().bytes.fetch_sub(bytes, SeqCst);
        self.shared.used.fetch_sub(bytes, SeqCst);
    }

    pub fn used(&self) -> u64 {
        self.processes();
        self.shared.used.load(SeqCst)
    }

    /// The id and the bytes of each live process that holds memory. The memory of dead processes is
    /// released.
    pub fn processes(&self) -> Vec<(u64, u64)> {
        let mut living = Vec::new();
        for Process { id, bytes } in
            self.shared.processes.iter().take_while(|it| it.id.load(SeqCst) != 0)
        {
            match (id.load(SeqCst), bytes.load(SeqCst)) {
                (_, 0) => {}
                // SAFETY: signal 0 only asks whether the process is there.
                (id, held) if unsafe { libc::kill(id as _, 0) } == 0 => living.push((id, held)),
                _ => drop(self.shared.used.fetch_sub(bytes.swap(0, SeqCst), SeqCst)),
            }
        }
        living
    }

    fn own(&self) -> &Process {
        let id = u64::from(process::id());
        let take = |it: &&Process| {
            it.id.compare_exchange(0, id, SeqCst, SeqCst).err().is_none_or(|held| held == id)
        };
        self.shared.processes.iter().find(take).expect("room for a process")
    }
}

fn own_folder() -> PathBuf {
    // SAFETY: the address is in this library, so `dladdr` fills in the file's name.
    let path = unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        libc::dladdr(own_folder as *const c_void, &mut info);
        CStr::from_ptr(info.dli_fname).to_string_lossy()
    };
    Path::new(&*path).with_file_name("")
}
