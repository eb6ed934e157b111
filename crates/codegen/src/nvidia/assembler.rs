//! PTX to machine code in this process, by nvJitLink. It needs neither a GPU nor a driver.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::Path;
use std::sync::OnceLock;

use kernelc_ir::GpuTarget;
use libloading::Library;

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

/// Whether the PTX names source lines, which an assembler keeps only on request.
pub(super) fn has_lines(ptx: &str) -> bool {
    ptx.contains("\t.file\t")
}

type Handle = *mut c_void;

/// The pair of functions that measure and copy one of a link's outputs.
struct Output {
    size: unsafe extern "C" fn(Handle, *mut usize) -> c_int,
    copy: unsafe extern "C" fn(Handle, *mut u8) -> c_int,
}

/// NVIDIA's nvJitLink library.
pub struct Assembler {
    version: u32,
    create: unsafe extern "C" fn(*mut Handle, u32, *const *const c_char) -> c_int,
    destroy: unsafe extern "C" fn(*mut Handle) -> c_int,
    add_data: unsafe extern "C" fn(Handle, c_int, *const c_void, usize, *const c_char) -> c_int,
    complete: unsafe extern "C" fn(Handle) -> c_int,
    cubin: Output,
    errors: Output,
    remarks: Output,
    _library: Library,
}

const INPUT_PTX: c_int = 2;

impl Assembler {
    /// The newest copy whose output a driver of this CUDA version (13000 for 13.0) can load; any copy for `None`.
    pub fn find(driver_version: Option<u32>) -> Option<&'static Assembler> {
        static LOADED: [(u32, OnceLock<Assembler>); 2] = [(13, OnceLock::new()), (12, OnceLock::new())];
        // A driver loads the machine code of every release with its own major version, or an earlier one.
        let mut suitable =
            LOADED.iter().filter(|(major, _)| driver_version.is_none_or(|driver| *major <= driver / 1000));
        suitable.find_map(|(major, slot)| {
            slot.get().or_else(|| Assembler::search(*major).map(|assembler| slot.get_or_init(|| assembler)))
        })
    }

    fn search(major: u32) -> Option<Assembler> {
        let name = format!("libnvJitLink.so.{major}");
        let [new_wheel, old_wheel, lib64, lib] =
            [&format!("nvidia/cu{major}/lib"), "nvidia/nvjitlink/lib", "lib64", "lib"]
                .map(|directory| format!("{directory}/{name}"));
        let paths = super::search(&[&new_wheel, &old_wheel], &[&lib64, &lib]);
        paths.iter().map(|path| path.as_path()).chain([Path::new(&name)]).find_map(|path| Assembler::open(path, major))
    }

    fn open(path: &Path, major: u32) -> Option<Assembler> {
        // SAFETY: the signatures are those of nvJitLink.h, and the library lives as long as its functions.
        unsafe {
            let library = Library::new(path).ok()?;
            macro_rules! function {
                ($name:expr) => {
                    *library.get(format!("__nvJitLink{}_{major}_0", $name).as_bytes()).ok()?
                };
            }
            let output = |name| {
                Some(Output { size: function!(format!("Get{name}Size")), copy: function!(format!("Get{name}")) })
            };
            let (mut reported_major, mut minor) = (major, 0);
            if let Ok(query) = library.get::<unsafe extern "C" fn(*mut u32, *mut u32) -> c_int>(b"nvJitLinkVersion") {
                query(&mut reported_major, &mut minor);
            }
            Some(Assembler {
                version: 1000 * major + 10 * minor,
                create: function!("Create"),
                destroy: function!("Destroy"),
                add_data: function!("AddData"),
                complete: function!("Complete"),
                cubin: output("LinkedCubin")?,
                errors: output("ErrorLog")?,
                remarks: output("InfoLog")?,
                _library: library,
            })
        }
    }

    /// Its CUDA version, 13000 for 13.0.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// Machine code for the cards of the target's major version, or `None` if the PTX is better left to the driver.
    /// Fails with the assembler's messages.
    pub fn assemble(&self, ptx: &str, target: &GpuTarget) -> Result<Option<Cubin>, String> {
        // nvJitLink compiles each input as one unit among many, and so drops this instruction.
        let program = match ptx.contains("setmaxnreg") {
            true => match Ptxas::find(self.version / 1000) {
                None => return Ok(None),
                found => found,
            },
            false => None,
        };
        let attempt = |ptx: &str| program.map_or_else(|| self.link(ptx, target), |program| program.run(ptx, target));
        let cubin = attempt(ptx).or_else(|log| {
            // Only the assembler knows what a user's inline assembly needs.
            let needed = log.split("PTX ISA .version ").skip(1).filter_map(|rest| rest.get(..3)).max();
            match needed.zip(ptx.lines().find(|line| line.starts_with(".version "))) {
                Some((needed, current)) => attempt(&ptx.replacen(current, &format!(".version {needed}"), 1)),
                None => Err(log),
            }
        });
        cubin.map(Some)
    }

    fn link(&self, ptx: &str, target: &GpuTarget) -> Result<Cubin, String> {
        let source = CString::new(ptx).map_err(|_| "the PTX holds a NUL byte")?;
        let arch = CString::new(format!("-arch={}", target.arch())).expect("the name is plain");
        let mut options = vec![arch.as_ptr(), c"-Xptxas=-v".as_ptr()];
        if has_lines(ptx) {
            options.push(c"-lineinfo".as_ptr());
        }
        if self.version >= 12040 {
            // Its cache starts the driver, and we keep our own.
            options.push(c"-no-cache".as_ptr());
        }
        let mut handle = std::ptr::null_mut();
        // SAFETY: the strings outlive the handle, which is used only between its creation and its destruction.
        let (status, bytes, log) = unsafe {
            let mut status = (self.create)(&mut handle, options.len() as u32, options.as_ptr());
            if handle.is_null() {
                return Err(format!("nvJitLink could not start (error {status})"));
            }
            if status == 0 {
                status = (self.add_data)(handle, INPUT_PTX, source.as_ptr().cast(), ptx.len() + 1, c"kernel".as_ptr());
            }
            if status == 0 {
                status = (self.complete)(handle);
            }
            let bytes = if status == 0 { self.cubin.read(handle) } else { Vec::new() };
            let log = [self.errors.read(handle), self.remarks.read(handle)].concat();
            (self.destroy)(&mut handle);
            (status, bytes, String::from_utf8_lossy(&log).replace('\0', ""))
        };
        if bytes.is_empty() {
            return Err(if log.is_empty() { format!("nvJitLink failed (error {status})") } else { log });
        }
        Ok(Cubin::new(bytes, log))
    }
}

impl Output {
    /// # Safety
    /// `handle` is a live link.
    unsafe fn read(&self, handle: Handle) -> Vec<u8> {
        let mut size = 0;
        // SAFETY: the buffer has the size that the library asks for, and room for a terminator.
        unsafe {
            if (self.size)(handle, &mut size) != 0 || size == 0 {
                return Vec::new();
            }
            let mut bytes = vec![0; size + 1];
            let copied = (self.copy)(handle, bytes.as_mut_ptr()) == 0;
            bytes.truncate(if copied { size } else { 0 });
            bytes
        }
    }
}

/// The largest number that comes just before `unit` in the log.
fn figure(log: &str, unit: &str) -> u32 {
    let number = |(end, _)| log[..end].rsplit(' ').next()?.parse().ok();
    log.match_indices(unit).filter_map(number).max().unwrap_or(0)
}
