//! The declarations of `c/kernelc.h`.

use std::ffi::{c_char, c_int, c_void};

#[repr(C)]
pub struct Bundle {
    _opaque: [u8; 0],
}

#[repr(C)]
pub struct Queue {
    pub is_cuda: c_int,
    pub stream: *mut c_void,
}

#[repr(C)]
pub struct Parameter {
    pub name: *const c_char,
    pub ty: *const c_char,
    pub is_written: c_int,
    pub has_shape: c_int,
}

unsafe extern "C" {
    pub fn kernelc_open(path: *const c_char, bundle: &mut *mut Bundle) -> c_int;
    pub fn kernelc_open_memory(bytes: *const u8, size: usize, bundle: &mut *mut Bundle) -> c_int;
    pub fn kernelc_close(bundle: *mut Bundle);
    pub fn kernelc_load(bundle: *mut Bundle, queue: Queue) -> c_int;
    pub fn kernelc_launch(
        bundle: *mut Bundle,
        queue: Queue,
        grid: Option<&[u32; 3]>,
        arguments: *const u64,
        count: usize,
    ) -> c_int;
    pub fn kernelc_tensor_bytes(
        bundle: *const Bundle,
        index: usize,
        arguments: *const u64,
        count: usize,
        bytes: &mut u64,
    ) -> c_int;
    pub fn kernelc_name(bundle: *const Bundle) -> *const c_char;
    pub fn kernelc_parameter_at(bundle: *const Bundle, index: usize) -> *const Parameter;
    pub fn kernelc_target_at(bundle: *const Bundle, index: usize) -> *const c_char;
    pub fn kernelc_takes_grid(bundle: *const Bundle) -> c_int;
    pub safe fn kernelc_error() -> *const c_char;
    pub safe fn kernelc_last_variant() -> *const c_char;
}
