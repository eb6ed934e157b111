//! NVIDIA's assembler as a program.

use std::io;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::Cubin;

pub(super) struct Ptxas {
    path: PathBuf,
    /// Of its CUDA version.
    pub major: u32,
}

impl Ptxas {
    pub fn search() -> Vec<PathBuf> {
        let in_packages = ["nvidia/cu13/bin/ptxas", "nvidia/cuda_nvcc/bin/ptxas", "triton/backends/nvidia/bin/ptxas"];
        let named = std::env::var_os("TRITON_PTXAS_PATH").map(PathBuf::from);
        named.into_iter().chain(super::search(&in_packages, &["bin/ptxas"])).collect()
    }

    pub fn open(path: PathBuf) -> Option<Ptxas> {
        let path = std::path::absolute(path).ok()?;
        let banner = Command::new(&path).arg("--version").stdin(Stdio::null()).output().ok()?.stdout;
        let major = String::from_utf8_lossy(&banner).split_once("release ")?.1.split_once('.')?.0.parse().ok()?;
        Some(Ptxas { path, major })
    }

    /// The inner error holds the program's messages.
    pub fn run(&self, ptx: &str, arch: &str, lines: bool) -> io::Result<Result<Cubin, String>> {
        let directory = tempfile::tempdir()?;
        let [source, cubin] = ["kernel.ptx", "kernel.cubin"].map(|name| directory.path().join(name));
        std::fs::write(&source, ptx)?;
        let mut command = Command::new(&self.path);
        command.args(["-v", "-arch", arch]).args(lines.then_some("-lineinfo")).arg(&source).arg("-o").arg(&cubin);
        let output = command.stdin(Stdio::null()).output()?;
        let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
            .replace(&*source.to_string_lossy(), "kernel.ptx");
        Ok(match output.status.success() {
            true => Ok(Cubin::new(std::fs::read(cubin)?, log)),
            false => Err(format!("{log}{} ended with {}", self.path.display(), output.status)),
        })
    }
}
