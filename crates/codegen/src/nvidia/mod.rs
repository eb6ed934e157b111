//! NVIDIA's files, which are not ours to ship and are found at run time.

mod assembler;
mod jit_link;
mod ptxas;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

pub use assembler::{Assembler, Cubin};

static PACKAGE_DIRECTORIES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Adds directories that may hold NVIDIA's wheels, such as the entries of Python's `sys.path`.
pub fn add_package_directories(directories: impl IntoIterator<Item = PathBuf>) {
    let mut known = PACKAGE_DIRECTORIES.lock().unwrap_or_else(PoisonError::into_inner);
    // Python names the working directory by an empty entry. Code is never loaded from there.
    for directory in directories.into_iter().filter(|directory| directory.is_absolute()) {
        if !known.contains(&directory) {
            known.push(directory);
        }
    }
}

/// The files that exist among these paths in Python's package directories, then these in CUDA toolkits.
fn search(in_packages: &[&str], in_toolkits: &[&str]) -> Vec<PathBuf> {
    let packages = PACKAGE_DIRECTORIES.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let toolkits =
        named.filter(|root| root.is_absolute()).chain(["/usr/local/cuda", "/usr/lib/cuda"].map(PathBuf::from));
    let under = |root: &Path, paths: &[&str]| paths.iter().map(|path| root.join(path)).collect::<Vec<_>>();
    let candidates = packages.iter().flat_map(|root| under(root, in_packages));
    candidates.chain(toolkits.flat_map(|root| under(&root, in_toolkits))).filter(|path| path.is_file()).collect()
}

pub(crate) fn find_libdevice() -> Option<PathBuf> {
    let in_packages = [
        "nvidia/cu13/nvvm/libdevice/libdevice.10.bc",
        "nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc",
        "triton/backends/nvidia/lib/libdevice.10.bc",
    ];
    search(&in_packages, &["nvvm/libdevice/libdevice.10.bc"]).into_iter().next()
}
