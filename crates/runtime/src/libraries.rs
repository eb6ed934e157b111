//! The shared objects that this process has loaded.

use std::ffi::{CStr, c_int, c_void};
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::slice;
use std::sync::OnceLock;

/// Calls `visit` on each loaded object until it breaks. The loader's lock is held meanwhile.
pub(crate) fn for_each<F: FnMut(&libc::dl_phdr_info) -> ControlFlow<()>>(mut visit: F) {
    unsafe extern "C" fn callback<F>(object: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int
    where
        F: FnMut(&libc::dl_phdr_info) -> ControlFlow<()>,
    {
        // SAFETY: the loader passes a valid record, and the pointer that `for_each` gave it.
        unsafe { (*visit.cast::<F>())(&*object).is_break().into() }
    }
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(callback::<F>), (&raw mut visit).cast()) };
}

/// The object's path, which is empty for the program itself.
pub(crate) fn path(object: &libc::dl_phdr_info) -> &CStr {
    // SAFETY: a name is a C string that lives as long as its record.
    if object.dlpi_name.is_null() { c"" } else { unsafe { CStr::from_ptr(object.dlpi_name) } }
}

/// Bytes that differ between any two builds of the binary that holds this code, if there is a way to tell.
pub fn build_id() -> Option<&'static [u8]> {
    static ID: OnceLock<Option<Vec<u8>>> = OnceLock::new();
    let find = || {
        let (here, mut id) = (&raw const ID as u64, None);
        for_each(|object| {
            // SAFETY: the record lists that many program headers.
            let headers = unsafe { slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
            let segments = |kind| {
                let of_kind = headers.iter().filter(move |header| header.p_type == kind);
                of_kind.map(|header| (object.dlpi_addr.wrapping_add(header.p_vaddr), header.p_memsz))
            };
            if !segments(libc::PT_LOAD).any(|(start, size)| here.wrapping_sub(start) < size) {
                return ControlFlow::Continue(());
            }
            // SAFETY: note segments are mapped.
            let bytes = |(start, size)| unsafe { slice::from_raw_parts(start as *const u8, size as usize) };
            id = segments(libc::PT_NOTE).map(bytes).find_map(build_id_note).or_else(|| file_identity(path(object)));
            ControlFlow::Break(())
        });
        id
    };
    ID.get_or_init(find).as_deref()
}

fn build_id_note(mut notes: &[u8]) -> Option<Vec<u8>> {
    const NT_GNU_BUILD_ID: usize = 3;
    loop {
        let word = |index: usize| Some(u32::from_ne_bytes(*notes.get(4 * index..)?.first_chunk()?) as usize);
        let (name_size, size, kind) = (word(0)?, word(1)?, word(2)?);
        let start = 12 + name_size.next_multiple_of(4);
        if kind == NT_GNU_BUILD_ID && notes.get(12..12 + name_size)? == b"GNU\0" {
            return Some(notes.get(start..start + size)?.to_vec());
        }
        notes = notes.get(start + size.next_multiple_of(4)..)?;
    }
}

fn file_identity(path: &CStr) -> Option<Vec<u8>> {
    let file = std::fs::metadata(if path.is_empty() { "/proc/self/exe" } else { path.to_str().ok()? }).ok()?;
    Some(format!("{} {} {}.{}", file.ino(), file.size(), file.mtime(), file.mtime_nsec()).into_bytes())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_build_has_an_identity() {
        assert!(super::build_id().is_some_and(|id| id.len() >= 8));
    }
}
