//! Runs IR of any stage on host memory: the reference semantics of tile IR, loop IR, and a GPU simulator for thread IR.
//!
//! A function is first flattened into steps over a file of registers. Programs then run one at a time.

mod checked;
mod code;
mod compile;
mod elementwise;
mod in_flight;
mod libdevice;
mod memory;
mod report;
mod sequential;
mod shapes;
mod simulator;
mod turns;
mod vectors;

use std::ops::Range;

use kernelc_ir::{Diagnostic, Function, Loc, Stage};

pub use checked::{Host, Region, check};
use code::Code;

/// How to run a kernel.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The addresses that the kernel may touch: one range for each parameter, empty unless it is a pointer, then any
    /// others. With `None`, global accesses are not checked.
    pub tensors: Option<Vec<Range<u64>>>,
    /// Fills in the [`Statistics`] of bank conflicts and sectors, which takes time.
    pub count_traffic: bool,
    /// Stops with an error once all loops together have iterated this often.
    pub max_iterations: Option<u64>,
}

/// What the simulator counted over a whole launch. An instruction counts once for each warp that runs it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    /// Completed barriers, each counted once for the block.
    pub barriers: u64,
    pub shuffles: u64,
    /// `Mma` and `Wgmma`.
    pub matrix_ops: u64,
    /// Tiles that TMA moved.
    pub tensor_copies: u64,
    pub shared_accesses: u64,
    /// The extra passes that shared accesses needed because lanes met in a bank.
    pub bank_conflicts: u64,
    pub global_accesses: u64,
    /// The 32-byte sectors that each global access touched, summed.
    pub global_sectors: u64,
}

/// A verified function, ready to run any number of times.
pub struct Executable {
    function: Function,
    code: Code,
    /// The function's scratch, or room for all of its `Alloc`s.
    scratch_bytes: usize,
}

impl Executable {
    pub fn new(function: &Function) -> Result<Executable, Diagnostic> {
        kernelc_ir::verify(function)?;
        let (code, scratch_bytes) = compile::compile(function, false)?;
        Ok(Executable { function: function.clone(), code, scratch_bytes })
    }

    /// Runs every program of `grid`, x fastest. `arguments` holds the zero-extended bits of each parameter.
    ///
    /// # Safety
    ///
    /// The ranges in [`Options::tensors`], or else all addresses that the kernel touches, must be valid for its reads
    /// and writes, and nothing else may use them meanwhile.
    pub unsafe fn run(&self, grid: [u32; 3], arguments: &[u64], options: &Options) -> Result<Statistics, Diagnostic> {
        let function = &self.function;
        let arguments = self.bind(arguments)?;
        let launch = Launch { executable: self, grid, arguments: &arguments, options };
        // SAFETY: the caller vouches for the memory.
        let memory = unsafe { memory::Global::new(function, options) };
        match function.stage {
            Stage::Thread { threads } => simulator::run(launch, memory, threads),
            Stage::Tile | Stage::Loop => {
                sequential::run(launch, sequential::Mode::Plain(memory)).map(|()| Statistics::default())
            }
        }
    }

    /// The arguments cut to their types' widths, if they suit the parameters.
    fn bind(&self, arguments: &[u64]) -> Result<Vec<u64>, Diagnostic> {
        let function = &self.function;
        if arguments.len() != function.params.len() {
            let message = format!("the kernel takes {} arguments, not {}", function.params.len(), arguments.len());
            return Err(function.diagnostic(Loc::UNKNOWN, message));
        }
        let values = function.param_values().iter().map(|&value| function.elem(value).mask());
        let arguments: Vec<u64> = arguments.iter().zip(values).map(|(bits, mask)| bits & mask).collect();
        for (param, bits) in function.params.iter().zip(&arguments) {
            if bits % u64::from(param.divisor) != 0 {
                let message = format!("`{}` is {bits:#x}, not a multiple of {}", param.name, param.divisor);
                return Err(function.diagnostic(Loc::UNKNOWN, message));
            }
        }
        Ok(arguments)
    }
}

/// Prepares `function` and runs it once.
///
/// # Safety
///
/// As for [`Executable::run`].
pub unsafe fn run(
    function: &Function,
    grid: [u32; 3],
    arguments: &[u64],
    options: &Options,
) -> Result<Statistics, Diagnostic> {
    // SAFETY: the caller's promise is the same.
    unsafe { Executable::new(function)?.run(grid, arguments, options) }
}

#[derive(Clone, Copy)]
struct Launch<'a> {
    executable: &'a Executable,
    grid: [u32; 3],
    arguments: &'a [u64],
    options: &'a Options,
}

impl Launch<'_> {
    /// The grid of blocks. A persistent kernel gets few, so that small tests give each several programs.
    fn blocks(self) -> [u32; 3] {
        let needs = &self.executable.function.needs;
        if needs.persistent {
            [needs.persistent_blocks(self.grid, 3 + u32::from(needs.paired)), 1, 1]
        } else {
            self.grid
        }
    }

    fn programs(self) -> impl Iterator<Item = [u32; 3]> {
        let [width, height, depth] = self.blocks();
        (0..depth).flat_map(move |z| (0..height).flat_map(move |y| (0..width).map(move |x| [x, y, z])))
    }
}
