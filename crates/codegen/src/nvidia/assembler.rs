//! PTX to machine code, with neither a GPU nor a driver.
//!
//! `ptxas` is preferred, though it is another process. nvJitLink compiles each input as one unit among many: it drops
//! `setmaxnreg`, and spends about a fifth more registers because it does not aim at more resident blocks.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock, PoisonError};

use kernelc_ir::GpuTarget;

use super::jit_link::JitLink;
use super::ptxas::Ptxas;

/// A GPU kernel as machine code.
#[derive(Clone, Debug)]
pub struct Cubin {
    pub bytes: Vec<u8>,
    /// What the assembler reported.
    pub log: String,
    /// For each thread.
    pub registers: u32,
    /// What each thread stores to memory for want of registers.
    pub spilled_bytes: u32,
}

impl Cubin {
    pub(super) fn new(bytes: Vec<u8>, log: String) -> Cubin {
        Cubin { bytes, registers: figure(&log, " registers"), spilled_bytes: figure(&log, " bytes spill stores"), log }
    }
}

/// The largest number that comes just before `unit` in the log.
fn figure(log: &str, unit: &str) -> u32 {
    let number = |(end, _)| log[..end].rsplit(' ').next()?.parse().ok();
    log.match_indices(unit).filter_map(number).max().unwrap_or(0)
}

/// One of NVIDIA's assemblers.
pub struct Assembler(Tool);

enum Tool {
    Program(Ptxas),
    Library(JitLink),
}

/// The major versions of CUDA whose assemblers are used, newest first.
const MAJOR_VERSIONS: [u32; 2] = [13, 12];

fn choice() -> Option<OsString> {
    std::env::var_os("KERNELC_ASSEMBLER").filter(|choice| !choice.is_empty())
}

impl Assembler {
    /// Tells one choice of assembler from another without running any, and is the same wherever it is installed.
    /// `None` if none is chosen and there is no `ptxas`.
    pub fn mark() -> Option<&'static str> {
        static MARK: OnceLock<Option<String>> = OnceLock::new();
        let mark = || match choice() {
            Some(choice) if choice == "driver" || choice == "nvjitlink" => choice.into_string().ok(),
            choice => {
                let mut paths = choice.map(PathBuf::from).into_iter().chain(Ptxas::search());
                paths.find_map(|path| Some(format!("a ptxas of {} bytes", path.metadata().ok()?.len())))
            }
        };
        MARK.get_or_init(mark).as_deref()
    }

    /// An assembler whose output a driver of this CUDA version (13000 for 13.0) can load; any for `None`.
    ///
    /// `KERNELC_ASSEMBLER` may name a `ptxas` by its path, or be `nvjitlink`, or be `driver` for none.
    pub fn find(driver_version: Option<u32>) -> Option<&'static Assembler> {
        static FOUND: Mutex<Vec<(u32, Option<&Assembler>)>> = Mutex::new(Vec::new());
        // A driver loads the machine code of every release with its own major version, or an earlier one.
        let newest = driver_version.map_or(u32::MAX, |driver| driver / 1000);
        let mut found = FOUND.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(_, assembler)) = found.iter().find(|(major, _)| *major == newest) {
            return assembler;
        }
        let program = |path| Ptxas::open(path).filter(|program| (12..=newest).contains(&program.major));
        let library = || Assembler::library(newest);
        let assembler = match choice() {
            Some(choice) if choice == "driver" => None,
            Some(choice) if choice == "nvjitlink" => library(),
            choice => {
                let mut paths = choice.map(PathBuf::from).into_iter().chain(Ptxas::search());
                paths.find_map(program).map(|program| Assembler(Tool::Program(program))).or_else(library)
            }
        };
        found.push((newest, assembler.map(|assembler| &*Box::leak(Box::new(assembler)))));
        found[found.len() - 1].1
    }

    /// nvJitLink, of this major version or an earlier one.
    pub fn library(newest: u32) -> Option<Assembler> {
        let found = MAJOR_VERSIONS.into_iter().filter(|&major| major <= newest).find_map(JitLink::search);
        found.map(|library| Assembler(Tool::Library(library)))
    }

    /// Machine code for the cards of the target's major version, or `None` if the PTX is better left to the driver.
    /// Fails with the assembler's messages.
    pub fn assemble(&self, ptx: &str, target: &GpuTarget) -> Result<Option<Cubin>, String> {
        let (arch, lines) = (target.arch(), ptx.contains("\t.file\t"));
        let attempt = |ptx: &str| match &self.0 {
            // A program that cannot run, as for want of a temporary directory, says nothing about the PTX.
            Tool::Program(program) => program.run(ptx, &arch, lines).ok().transpose(),
            Tool::Library(_) if ptx.contains("setmaxnreg") => Ok(None),
            Tool::Library(library) => library.link(ptx, &arch, lines).map(Some),
        };
        attempt(ptx).or_else(|log| {
            // Only the assembler knows what a user's inline assembly needs.
            let needed = log.split("PTX ISA .version ").skip(1).filter_map(|rest| rest.get(..3)).max();
            match needed.zip(ptx.lines().find(|line| line.starts_with(".version "))) {
                Some((needed, current)) => attempt(&ptx.replacen(current, &format!(".version {needed}"), 1)),
                None => Err(log),
            }
        })
    }
}
