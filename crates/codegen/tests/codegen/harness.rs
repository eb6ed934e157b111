//! Runs one elementwise op over many inputs, on each machine.

use kernelc_codegen::{Assembler, Cubin, LoadedObject, Options, compile_cpu, compile_gpu, host_cpu, named_cpu};
use kernelc_emulator::{Argument, Emulator, Job};
use kernelc_ir::float::{self, Format};
use kernelc_ir::*;
use kernelc_passes::numerics;

/// An op, with the types of its operands and result.
#[derive(Clone, Debug)]
pub struct Case {
    pub kind: OpKind,
    pub operands: Vec<Scalar>,
    pub result: Scalar,
}

/// Where a case runs.
#[derive(Clone, Debug)]
pub enum Machine {
    /// The interpreter, on the op as it is.
    Reference,
    /// Native code, on vectors of this many lanes.
    Cpu(CpuTarget, u32),
    /// Code for Armv8.0, on vectors of four lanes, under qemu.
    Neon,
    /// The interpreter, on a GPU's expansion of the op.
    Gpu(GpuTarget),
}

/// This processor, then the older ones whose code it can run.
pub fn native_cpus() -> Vec<CpuTarget> {
    let older = [("x86-64", "sse2"), ("x86-64-v3", "avx512f")].into_iter();
    let older = older.filter(|(_, feature)| host_cpu().has_feature(feature)).filter_map(|(name, _)| named_cpu(name));
    [host_cpu()].into_iter().chain(older).collect()
}

pub fn cpu_machines() -> Vec<Machine> {
    let mut machines = vec![Machine::Cpu(host_cpu(), 16), Machine::Cpu(host_cpu(), 1), Machine::Neon];
    machines.extend(native_cpus().into_iter().nth(1).map(|oldest| Machine::Cpu(oldest, 4)));
    machines
}

pub fn machines() -> Vec<Machine> {
    cpu_machines().into_iter().chain([GpuTarget::SM_80, GpuTarget::SM_90].map(Machine::Gpu)).collect()
}

/// The tests need NVIDIA's wheels in the Python environment, which `./dev test` sets up.
pub fn assembler() -> &'static Assembler {
    static FOUND: std::sync::OnceLock<&Assembler> = std::sync::OnceLock::new();
    FOUND.get_or_init(|| {
        let python = std::env::var("PYTHON").unwrap_or("python3".into());
        let listing =
            std::process::Command::new(python).args(["-c", "import sys; print(*sys.path, sep='\\n')"]).output();
        let listing = String::from_utf8(listing.expect("Python runs").stdout).unwrap();
        kernelc_codegen::add_package_directories(listing.lines().map(Into::into));
        Assembler::find(None).expect("$PYTHON or python3 has triton or nvidia-cuda-nvcc")
    })
}

pub fn assemble(function: &Function, target: &GpuTarget) -> (String, Cubin) {
    let assembler = assembler();
    verify(function).unwrap();
    let ptx = compile_gpu(function, target, &Options::default()).unwrap().text;
    let cubin = assembler.assemble(&ptx, target).unwrap_or_else(|log| panic!("{log}\n{ptx}"));
    (ptx, cubin.expect("a ptxas is installed"))
}

pub fn pointer_param(b: &mut Builder) -> Value {
    b.param(Param { name: "p".into(), divisor: 1 }, Scalar::PTR)
}

fn in_memory(elem: Scalar) -> Scalar {
    if elem == Scalar::Bool { Scalar::I8 } else { elem }
}

impl Case {
    pub fn new(kind: OpKind, operands: &[Scalar], result: Scalar) -> Case {
        Case { kind, operands: operands.to_vec(), result }
    }

    /// Loads group `index` of `lanes` elements from each array, and stores the result in the last.
    pub fn build(&self, b: &mut Builder, arrays: &[Value], index: Value, lanes: u32) {
        let (always, access) = (b.bool(true), Access::default());
        let mut operands = Vec::new();
        for (&elem, &array) in self.operands.iter().zip(arrays) {
            let (address, other) =
                (b.ptr_add(array, index, lanes * elem.bytes()), b.bits(Type::vector(in_memory(elem), lanes), 0));
            let value = b.op(OpKind::VecLoad { align: elem.bytes(), access }, &[address, always, other], b.ty(other));
            operands.push(if elem == Scalar::Bool { b.resize(value, elem, false) } else { value });
        }
        let value = b.op(self.kind.clone(), &operands, Type::vector(self.result, lanes));
        let value = if self.result == Scalar::Bool { b.resize(value, Scalar::I8, false) } else { value };
        let address = b.ptr_add(arrays[self.operands.len()], index, lanes * self.result.bytes());
        b.effect(OpKind::VecStore { align: self.result.bytes(), access }, &[address, value, always]);
    }

    /// The result for each row of operands.
    pub fn run(&self, machine: &Machine, rows: &[Vec<u64>]) -> Vec<u64> {
        let lanes = match *machine {
            Machine::Cpu(_, lanes) => lanes,
            Machine::Neon => 4,
            _ => 64,
        };
        let mut b = Builder::new("case", Stage::Loop);
        let arrays: Vec<Value> = (0..=self.operands.len()).map(|_| pointer_param(&mut b)).collect();
        let index = b.op(OpKind::ProgramId(0), &[], Scalar::I32);
        self.build(&mut b, &arrays, index, lanes);
        let function = b.finish();

        let (programs, mut buffers) = (rows.len().div_ceil(lanes as usize), Vec::new());
        for (column, elem) in self.operands.iter().chain([&self.result]).enumerate() {
            let bytes = |row: &Vec<u64>| {
                row.get(column).unwrap_or(&0x5a5a).to_le_bytes().into_iter().take(elem.bytes() as usize)
            };
            let mut buffer: Vec<u8> = rows.iter().flat_map(bytes).collect();
            buffer.resize(8 * programs * lanes as usize, 0);
            buffers.push(buffer);
        }
        let arguments: Vec<u64> = buffers.iter_mut().map(|buffer| buffer.as_mut_ptr() as u64).collect();
        let grid = [programs as u32, 1, 1];
        // SAFETY: each buffer has room for every program's elements.
        let interpret =
            |function| unsafe { kernelc_interp::run(&function, grid, &arguments, &Default::default()).unwrap() };
        match machine {
            Machine::Reference => drop(interpret(function)),
            Machine::Gpu(target) => drop(interpret(numerics::for_gpu(&function, target))),
            Machine::Neon => run_on_neon(&function, grid, &mut buffers),
            Machine::Cpu(target, _) => {
                assert_eq!(run_native(&numerics::for_cpu(&function, target), target, grid, &arguments), 0);
            }
        }
        let bits = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        buffers[self.operands.len()].chunks(self.result.bytes() as usize).take(rows.len()).map(bits).collect()
    }
}

/// The kernel's parameters point to `buffers`.
fn run_on_neon(function: &Function, grid: [u32; 3], buffers: &mut [Vec<u8>]) {
    thread_local! {
        static EMULATOR: std::cell::RefCell<Emulator> = Emulator::new("aarch64", "cortex-a53").unwrap().into();
    }
    let target = named_cpu("aarch64").unwrap();
    let object = &compile_cpu(&numerics::for_cpu(function, &target), &target, &Options::default()).unwrap();
    let arguments: Vec<_> = (0..buffers.len()).map(|region| Argument::Pointer { region, offset: 0 }).collect();
    let regions = buffers.iter_mut().map(Vec::as_mut_slice).collect();
    let job = Job { object, scratch_bytes: 0, grid, arguments: &arguments, regions };
    assert_eq!(EMULATOR.with_borrow_mut(|emulator| emulator.run(job)).unwrap(), 0);
}

/// The arguments must suit the kernel.
pub fn run_native(function: &Function, target: &CpuTarget, grid: [u32; 3], arguments: &[u64]) -> u32 {
    #[repr(align(64))]
    struct Scratch([u8; 1024]);

    verify(function).unwrap();
    assert!(function.scratch_bytes <= 1024);
    let object = load(&compile_cpu(function, target, &Options::default()).unwrap()).unwrap();
    let (programs, mut scratch) = (grid.iter().map(|&extent| u64::from(extent)).product(), Scratch([0; 1024]));
    // SAFETY: the tests pass buffers that cover their kernels' accesses.
    unsafe { object.entry()(arguments.as_ptr(), &grid, 0, programs, scratch.0.as_mut_ptr()) }
}

/// Assembles one kernel that holds every case, as scalars and as vectors.
pub fn assemble_cases(cases: &[Case], target: &GpuTarget, widths: &[u32]) -> String {
    let mut b = Builder::new("cases", Stage::Thread { threads: 32 });
    let arrays: Vec<Value> = (0..5).map(|_| pointer_param(&mut b)).collect();
    let index = b.op(OpKind::Gpu(GpuOp::ThreadId), &[], Scalar::I32);
    for case in cases {
        widths.iter().for_each(|&lanes| case.build(&mut b, &arrays, index, lanes));
    }
    assemble(&numerics::for_gpu(&b.finish(), target), target).0
}

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * (self.bits() as f64 / u64::MAX as f64)
    }
}

/// The values where ops go wrong.
pub fn edges(elem: Scalar) -> Vec<u64> {
    if elem.is_float() {
        let format = Format::of(elem);
        let values = [0.5, 1.0, 1.5, 2.0, 2.5, 3.0, f64::INFINITY].map(|value| float::encode(elem, value));
        let patterns =
            [0, 1, 3, (1 << format.mantissa_bits) - 1, 1 << format.mantissa_bits, format.largest(), format.nan()];
        return values.into_iter().chain(patterns).flat_map(|bits| [bits, bits ^ format.sign_bit()]).collect();
    }
    let (width, largest) = (u64::from(elem.bits()), elem.mask() >> 1);
    let values = [0, 1, 2, 3, 7, width - 1, width, width + 1, largest, largest + 1, 1 << 32];
    values.into_iter().flat_map(|value| [value, value.wrapping_neg()]).map(|value| value & elem.mask()).collect()
}

/// Every combination of edges, and `count` rows of random bits.
pub fn rows(operands: &[Scalar], count: usize) -> Vec<Vec<u64>> {
    let extend = |rows: Vec<Vec<u64>>, &elem: &Scalar| {
        let step = if rows.len() > 1000 { 5 } else { 1 };
        rows.iter()
            .step_by(step)
            .flat_map(|row| edges(elem).into_iter().map(move |edge| [&row[..], &[edge]].concat()))
            .collect()
    };
    let mut rows = operands.iter().fold(vec![Vec::new()], extend);
    let mut random = Random(1);
    rows.extend((0..count).map(|_| operands.iter().map(|elem| random.bits() & elem.mask()).collect()));
    rows
}

impl std::fmt::Display for Machine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Machine::Reference => f.write_str("the interpreter"),
            Machine::Cpu(target, lanes) => write!(f, "{} with {lanes} lanes", target.cpu),
            Machine::Neon => f.write_str("NEON"),
            Machine::Gpu(target) => f.write_str(&target.arch()),
        }
    }
}

/// The tests run programs one after another, so a pause has nothing to do.
pub fn load(object: &[u8]) -> Result<LoadedObject, String> {
    extern "C" fn carry_on(_: u64) -> u32 {
        0
    }
    LoadedObject::load(object, carry_on)
}
