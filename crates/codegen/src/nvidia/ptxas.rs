//! NVIDIA's assembler as a program, for the kernels that nvJitLink would compile badly.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use kernelc_ir::GpuTarget;

use super::assembler::{Cubin, has_lines};

pub(super) struct Ptxas {
    path: PathBuf,
    major: u32,
}

impl Ptxas {
    /// A copy from CUDA 12 up to this major version.
    pub fn find(major: u32) -> Option<&'static Ptxas> {
        static FOUND: OnceLock<Vec<Ptxas>> = OnceLock::new();
        let in_packages = ["nvidia/cu13/bin/ptxas", "nvidia/cuda_nvcc/bin/ptxas", "triton/backends/nvidia/bin/ptxas"];
        let found = FOUND
            .get_or_init(|| super::search(&in_packages, &["bin/ptxas"]).into_iter().filter_map(Ptxas::probe).collect());
        found.iter().find(|program| (12..=major).contains(&program.major))
    }

    fn probe(path: PathBuf) -> Option<Ptxas> {
        let banner = Command::new(&path).arg("--version").stdin(Stdio::null()).output().ok()?.stdout;
        let major = String::from_utf8_lossy(&banner).split_once("release ")?.1.split_once('.')?.0.parse().ok()?;
        Some(Ptxas { path, major })
    }

    pub fn run(&self, ptx: &str, target: &GpuTarget) -> Result<Cubin, String> {
        let run = || {
            let directory = tempfile::tempdir()?;
            std::fs::write(directory.path().join("kernel.ptx"), ptx)?;
            let mut command = Command::new(&self.path);
            command.current_dir(&directory).stdin(Stdio::null()).args(has_lines(ptx).then_some("-lineinfo"));
            let output = command.args(["-v", "-arch", &target.arch(), "kernel.ptx", "-o", "kernel.cubin"]).output()?;
            let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            Ok(match output.status.success() {
                true => Ok(Cubin::new(std::fs::read(directory.path().join("kernel.cubin"))?, log)),
                false => Err(format!("{log}{} ended with {}", self.path.display(), output.status)),
            })
        };
        run().unwrap_or_else(|error: std::io::Error| Err(format!("cannot run {}: {error}", self.path.display())))
    }
}
