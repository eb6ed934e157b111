//! Runs CPU objects under qemu-user, so that tests can try other processors than this one. An instruction that the
//! emulated model lacks is a crash.
//!
//! It needs `qemu-ARCH` and `ARCH-linux-gnu-gcc`, which `./dev test` installs.

use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

/// An emulated processor, which runs one kernel after another.
pub struct Emulator {
    architecture: &'static str,
    model: &'static str,
    directory: TempDir,
    /// Started when it is needed, and again after a crash.
    runner: Option<Child>,
}

#[derive(Clone, Copy)]
pub enum Argument {
    Bits(u64),
    /// An address this many bytes, modulo 2^64, from the start of one of the job's regions.
    Pointer {
        region: usize,
        offset: u64,
    },
}

/// One launch of an object from `compile_cpu`. The kernel must not print.
pub struct Job<'a> {
    pub object: &'a [u8],
    pub scratch_bytes: u32,
    pub grid: [u32; 3],
    pub arguments: &'a [Argument],
    /// The kernel works on copies, each of which ends where an inaccessible page starts.
    pub regions: Vec<&'a mut [u8]>,
}

impl Emulator {
    /// `architecture` is `aarch64` or `x86_64`, and `model` one of the names that `qemu-ARCH -cpu help` lists.
    /// The model `host` is this processor itself, with no qemu.
    pub fn new(architecture: &'static str, model: &'static str) -> io::Result<Emulator> {
        let emulator = Emulator { architecture, model, directory: TempDir::new()?, runner: None };
        std::fs::write(emulator.directory.path().join("runner.c"), include_str!("runner.c"))?;
        emulator.tool("gcc", &["runner.c", "-o", "runner", "-rdynamic", "-ldl", "-Wl,--no-as-needed", "-lm"])?;
        Ok(emulator)
    }

    /// Gives the entry point's status.
    pub fn run(&mut self, mut job: Job) -> io::Result<u32> {
        std::fs::write(self.directory.path().join("kernel.o"), job.object)?;
        self.tool("ld", &["-shared", "kernel.o", "-o", "kernel.so"])?;
        let mut runner = self.runner.take().map_or_else(|| self.start(), Ok)?;
        match exchange(&mut runner, &mut job) {
            Ok(status) => {
                self.runner = Some(runner);
                Ok(status)
            }
            Err(_) => Err(io::Error::other(format!("the emulated {} ended with {}", self.model, runner.wait()?))),
        }
    }

    fn tool(&self, name: &str, arguments: &[&str]) -> io::Result<()> {
        let name = format!("{}-linux-gnu-{name}", self.architecture);
        let output = Command::new(&name).args(arguments).current_dir(&self.directory).output();
        let output = output.map_err(|error| missing(&name, error))?;
        let failure = || io::Error::other(format!("{name}: {}", String::from_utf8_lossy(&output.stderr)));
        output.status.success().then_some(()).ok_or_else(failure)
    }

    fn start(&self) -> io::Result<Child> {
        let (name, libraries) =
            (format!("qemu-{}", self.architecture), format!("/usr/{}-linux-gnu", self.architecture));
        let runner = self.directory.path().join("runner");
        let mut command = Command::new(if self.model == "host" { runner.as_os_str() } else { name.as_ref() });
        if self.model != "host" {
            let has_libraries = Path::new(&libraries).join("lib/libc.so.6").exists();
            command.args(["-L", if has_libraries { &libraries } else { "/" }, "-cpu", self.model]).arg(&runner);
        }
        command.current_dir(&self.directory);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(|error| missing(&name, error))
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        // Waiting closes the runner's input, which ends it.
        _ = self.runner.take().map(|mut runner| runner.wait());
    }
}

fn missing(program: &str, error: io::Error) -> io::Error {
    io::Error::other(format!("cannot run {program}, which `./dev test` installs: {error}"))
}

/// `runner.c` describes the messages.
fn exchange(runner: &mut Child, job: &mut Job) -> io::Result<u32> {
    let sized = |bytes: &[u8]| [&(bytes.len() as u64).to_le_bytes(), bytes].concat();
    let mut request = sized(b"./kernel.so");
    let sizes = [job.scratch_bytes].into_iter().chain(job.grid).chain([job.regions.len() as u32]);
    request.extend(sizes.flat_map(|size| u64::from(size).to_le_bytes()));
    job.regions.iter().for_each(|region| request.append(&mut sized(region)));
    let arguments = job.arguments.iter().flat_map(|&argument| match argument {
        Argument::Bits(bits) => [u64::MAX, bits],
        Argument::Pointer { region, offset } => [region as u64, offset],
    });
    request.extend([job.arguments.len() as u64].into_iter().chain(arguments).flat_map(u64::to_le_bytes));
    runner.stdin.as_mut().expect("it is piped").write_all(&request)?;

    let (reply, mut status) = (runner.stdout.as_mut().expect("it is piped"), [0; 8]);
    reply.read_exact(&mut status)?;
    job.regions.iter_mut().try_for_each(|region| reply.read_exact(region))?;
    Ok(u64::from_le_bytes(status) as u32)
}
