//! An NVML whose cards, links and faults a test sets.
//!
//! The test keeps a [`Machine`], which is a folder with one file for each fact. The shared library
//! that is built from this same crate reads those files at every call.

mod exports;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const FOLDER_VARIABLE: &str = "STOWAGE_NVML_STAND_IN";
const LIBRARY: &str = "libstowage_nvml_stand_in.so";

/// A machine with cards `GPU-0`, `GPU-1` and so on. Each two share a PCIe switch and a NUMA node.
pub struct Machine(PathBuf);

impl Machine {
    /// Puts `count` idle cards of `mib` each, and their part of sysfs, into an empty folder.
    pub fn new(folder: &Path, count: usize, mib: u64) -> Self {
        let machine = Self(folder.to_owned());
        for card in 0..count {
            let pci = folder.join(format!("sys/bus/pci/devices/0000:{:02x}:00.0", bus(card)));
            fs::create_dir_all(&pci).expect("a folder");
            fs::write(pci.join("numa_node"), format!("{}\n", card / 2)).expect("a file");
            machine.set(card, "memory", &[mib << 20]);
        }
        machine
    }

    /// Has `stowage agent` see this machine.
    pub fn show_to<'a>(&self, agent: &'a mut Command) -> &'a mut Command {
        agent.env(FOLDER_VARIABLE, &self.0).arg("--nvml-library").arg(library())
    }

    /// Has a program see this machine that loads NVML by its usual name.
    pub fn show_on_library_path<'a>(&self, program: &'a mut Command) -> &'a mut Command {
        std::os::unix::fs::symlink(library(), self.0.join("libnvidia-ml.so.1")).expect("a link");
        program.env(FOLDER_VARIABLE, &self.0).env("LD_LIBRARY_PATH", &self.0)
    }

    /// Sets a card's memory, and the part of it that the driver keeps. With none, it uses the host's.
    pub fn set_memory(&self, card: usize, mib: u64, reserved_mib: u64) {
        self.set(card, "memory", &[mib << 20, reserved_mib << 20]);
    }

    /// Makes every query of a card block, or go on again.
    pub fn set_hung(&self, card: usize, is_hung: bool) {
        self.set(card, "hung", &[is_hung.into()]);
    }

    /// Has the driver say whether a card needs a reset. Until then, it is too old to know.
    pub fn set_needs_reset(&self, card: usize, needs_reset: bool) {
        self.set(card, "recovery", &[needs_reset.into()]);
    }

    /// Sets what a card is doing.
    pub fn set_load(&self, card: usize, used_bytes: u64, percent: u64) {
        self.set(card, "load", &[used_bytes, percent]);
    }

    /// Gives a card one NVLink to each of `far_ends`. A number that is no card's is a switch.
    pub fn set_nvlinks(&self, card: usize, far_ends: &[u64]) {
        self.set(card, "nvlinks", far_ends);
    }

    /// Makes every query of a card fail, or succeed again.
    pub fn set_lost(&self, card: usize, is_lost: bool) {
        self.set(card, "lost", &[is_lost.into()]);
    }

    /// Sets a card's count of uncorrected memory errors since its last reset.
    pub fn set_memory_errors(&self, card: usize, count: u64) {
        self.set(card, "errors", &[count]);
    }

    /// Turns a card's MIG mode on.
    pub fn enable_mig(&self, card: usize) {
        self.set(card, "mig", &[1]);
    }

    /// Has a card report an Xid.
    pub fn raise_xid(&self, card: usize, xid: u64) {
        let file = fs::File::options().create(true).append(true).open(self.file(card, "xids"));
        file.and_then(|mut file| file.write_all(format!("{xid}\n").as_bytes())).expect("a file");
    }

    fn set(&self, card: usize, fact: &str, numbers: &[u64]) {
        let text: String = numbers.iter().map(|number| format!("{number}\n")).collect();
        let draft = self.0.join("draft");
        fs::write(&draft, text).expect("a file");
        fs::rename(draft, self.file(card, fact)).expect("a file");
    }

    fn get(&self, card: usize, fact: &str) -> Vec<u64> {
        let text = fs::read_to_string(self.file(card, fact)).unwrap_or_default();
        text.lines().filter_map(|number| number.parse().ok()).collect()
    }

    fn file(&self, card: usize, fact: &str) -> PathBuf {
        self.0.join(format!("{card}.{fact}"))
    }
}

fn library() -> PathBuf {
    env::current_exe().expect("this program").with_file_name(LIBRARY)
}

/// A card's PCI bus. Its digits include letters, which NVML and sysfs write in different cases.
fn bus(card: usize) -> u32 {
    0x1a + card as u32
}
