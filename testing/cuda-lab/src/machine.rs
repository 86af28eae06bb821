//! The folders that stand for a machine and its containers.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{LIMITER, Tenant, built};

/// What the stand-in takes for a context.
pub const CONTEXT_MIB: u64 = 518;

/// The UUID of every machine's card of this index.
pub fn uuid(index: usize) -> String {
    format!("GPU-3f1c7a20-9b5e-41d7-a6c2-70e4d1b89f{index:02x}")
}

/// A stand-in card.
#[derive(Clone, Copy)]
pub struct Card {
    /// The card's memory in MiB, as CUDA reports it.
    pub mib: u64,
    /// How many blocks it runs at once.
    pub multiprocessors: u64,
    /// How NVML lists its processes.
    pub listing: Listing,
}

/// How NVML lists a card's processes.
#[derive(Clone, Copy)]
pub enum Listing {
    /// By the ids that the processes have in their own namespace.
    OwnIds = 0,
    /// By other ids, as older drivers do for a container.
    HostIds = 1,
    /// NVML lists no processes.
    None = 2,
}

impl Card {
    /// A large card.
    pub const H200: Self = Self { mib: 143_155, multiprocessors: 132, listing: Listing::OwnIds };
    /// A small card.
    pub const T4: Self = Self { mib: 14_915, multiprocessors: 40, listing: Listing::OwnIds };
}

/// A folder with the driver and the program `tenant`. It is removed when dropped.
pub struct Machine {
    folder: PathBuf,
    cards: usize,
}

impl Machine {
    /// A machine with these cards.
    pub fn new(cards: &[Card]) -> Self {
        let folder = new_folder(&built("machines"));
        let driver = "libstowage_cuda_stand_in.so";
        // These are links, because a copy could not be executed while another thread's fork still
        // has it open for writing.
        for (file, name) in
            [(driver, "libcuda.so.1"), (driver, "libnvidia-ml.so.1"), ("tenant", "tenant")]
        {
            fs::hard_link(built(file), folder.join(name)).expect("a link");
        }

        let line = |(index, card): (usize, &Card)| {
            let Card { mib, multiprocessors, listing } = *card;
            format!("{} {mib} {multiprocessors} {}\n", uuid(index), listing as u8)
        };
        let list: String = cards.iter().enumerate().map(line).collect();
        fs::write(folder.join("cards"), list).expect("a list of cards");
        Self { folder, cards: cards.len() }
    }

    /// The folder that holds the machine's driver, programs and state.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The program `tenant` without the limiter, in an empty environment.
    pub fn command(&self, route: &str) -> Command {
        let mut command = Command::new(self.folder.join("tenant"));
        command.env_clear().arg(route);
        command
    }

    /// A container with slices, each a card's index, MiB and percent.
    pub fn container(&self, policy: &str, slices: &[(usize, u64, u32)]) -> Container<'_> {
        let container = self.container_without_file();
        let mut limits = format!("stowage-limits 1\npolicy {policy}\n");
        for &(card, mib, percent) in slices {
            limits += &format!("card {} {mib} {percent}\n", uuid(card));
        }
        fs::write(container.file("limits"), limits).expect("a limit file");
        container
    }

    /// A container that has the library and the cards' turn files, and nothing else.
    pub fn container_without_file(&self) -> Container<'_> {
        let folder = new_folder(&self.folder);
        symlink(built(LIMITER), folder.join(LIMITER)).expect("a link");
        for name in (0..self.cards).map(|card| format!("turn-1-{}", uuid(card))) {
            let shared = self.folder.join(&name);
            fs::File::options().append(true).create(true).open(&shared).expect("a turn file");
            fs::hard_link(shared, folder.join(name)).expect("a link");
        }
        Container { machine: self, folder }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// The folder that the agent would mount into a container.
pub struct Container<'a> {
    machine: &'a Machine,
    folder: PathBuf,
}

impl Container<'_> {
    /// The path of one of its files.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// The program `tenant` with the limiter preloaded, in an empty environment.
    pub fn command(&self, route: &str) -> Command {
        let loader = match std::env::consts::ARCH {
            "x86_64" => "/lib64/ld-linux-x86-64.so.2",
            _ => "/lib/ld-linux-aarch64.so.1",
        };
        let mut command = Command::new(loader);
        command.env_clear().arg("--preload").arg(self.file(LIMITER));
        command.arg(self.machine.folder.join("tenant")).arg(route);
        command
    }

    /// A tenant that has a context on the first card.
    pub fn tenant(&self, route: &str) -> Tenant {
        let mut tenant = Tenant::start(&mut self.command(route));
        tenant.must("use 0");
        tenant
    }
}

fn new_folder(parent: &Path) -> PathBuf {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let folder =
        parent.join(format!("{}-{}", process::id(), COUNT.fetch_add(1, Ordering::Relaxed)));
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).expect("a folder");
    folder
}
