//! NVIDIA's assembler as a library, in this process.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::Path;

use libloading::Library;

use super::Cubin;

type Handle = *mut c_void;

/// The pair of functions that measure and copy one of a link's outputs.
struct Output {
    size: unsafe extern "C" fn(Handle, *mut usize) -> c_int,
    copy: unsafe extern "C" fn(Handle, *mut u8) -> c_int,
}

pub(super) struct JitLink {
    /// Of CUDA: 13000 for 13.0.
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

impl JitLink {
    pub fn search(major: u32) -> Option<JitLink> {
        let name = format!("libnvJitLink.so.{major}");
        let [new_wheel, old_wheel, lib64, lib] =
            [&format!("nvidia/cu{major}/lib"), "nvidia/nvjitlink/lib", "lib64", "lib"]
                .map(|directory| format!("{directory}/{name}"));
        let paths = super::search(&[&new_wheel, &old_wheel], &[&lib64, &lib]);
        paths.iter().map(|path| path.as_path()).chain([Path::new(&name)]).find_map(|path| JitLink::open(path, major))
    }

    fn open(path: &Path, major: u32) -> Option<JitLink> {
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
            Some(JitLink {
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

    pub fn link(&self, ptx: &str, arch: &str, lines: bool) -> Result<Cubin, String> {
        let source = CString::new(ptx).map_err(|_| "the PTX holds a NUL byte")?;
        let arch = CString::new(format!("-arch={arch}")).expect("the name is plain");
        let mut options = vec![arch.as_ptr(), c"-Xptxas=-v".as_ptr()];
        if lines {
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
