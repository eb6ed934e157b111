//! Thread IR to PTX.

mod calls;
mod elementwise;
mod guards;
mod inline_asm;
mod long_kernels;
mod memory;
mod primitives;
mod registers;

use cranelift_entity::SecondaryMap;
use inkwell::OptimizationLevel;
use inkwell::llvm_sys::LLVMCallConv;
use inkwell::module::Module;
use kernelc_ir::{Block, CastOp, Diagnostic, Function, GpuTarget, Loc, OpData, OpKind, Scalar, Stage, Value};
use rustc_hash::FxHashSet;
use smallvec::smallvec;

use crate::Options;
use crate::arithmetic::Arithmetic;
use crate::llvm::{self, Int, Lines, Llvm, Opcode, Place, Val};
use crate::translate::{self, Machine, Parts, Table, Translator};
use guards::Guards;
use registers::Registers;

const GLOBAL_SPACE: u32 = 1;
const SHARED_SPACE: u32 = 3;

/// The first PTX with `sm_90a`, times ten. Code that needs more asks for it.
const BASE_VERSION: u32 = 80;

/// A GPU kernel as text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ptx {
    pub text: String,
    /// The kernel's symbol.
    pub entry: String,
}

/// Thread IR to PTX.
pub fn compile_gpu(function: &Function, target: &GpuTarget, options: &Options) -> Result<Ptx, Diagnostic> {
    with_module(function, target, options, |ll, version| {
        let directive = |version| format!(".version {}.{}", version / 10, version % 10);
        let text = ll.assembly()?.replacen(&directive(BASE_VERSION), &directive(version), 1);
        Ok(Ptx { text, entry: entry_name(&function.name) })
    })
}

/// The LLVM IR behind [`compile_gpu`].
pub fn gpu_llvm_ir(function: &Function, target: &GpuTarget, options: &Options) -> Result<String, Diagnostic> {
    with_module(function, target, options, |ll, _| Ok(ll.text()))
}

/// Builds and optimises the module, and gives it to `finish` with the PTX version that it needs.
fn with_module<T>(
    function: &Function,
    target: &GpuTarget,
    options: &Options,
    finish: impl FnOnce(&Llvm, u32) -> Result<T, String>,
) -> Result<T, Diagnostic> {
    let failure = |message: String| function.diagnostic(Loc::UNKNOWN, message);
    let Stage::Thread { threads } = function.stage else {
        return Err(failure("only thread IR can be compiled for a GPU".into()));
    };
    let arch = target.arch();
    if !matches!(&*arch, "sm_80" | "sm_86" | "sm_87" | "sm_89" | "sm_90" | "sm_90a") {
        return Err(failure(format!("there is no code generator for {arch}")));
    }
    let features = format!("+ptx{BASE_VERSION}");
    let machine =
        llvm::target_machine("nvptx64-nvidia-cuda", &arch, &features, OptimizationLevel::None).map_err(failure)?;
    let ll = &Llvm::new(machine);
    let mut gpu = Gpu::new(ll, function, target, options, threads);
    let arguments = gpu.begin();
    let places = function.ops_within(function.body).into_iter().map(|op| &function[function[op].loc]);
    let first = places.filter(|place| options.line_info && place.line != 0).min_by_key(|place| place.caller.is_some());
    let lines = first.map(|first| Lines::new(ll, gpu.kernel, &entry_name(&function.name), first));
    let mut translator = Translator { ll, function, machine: gpu, values: Table::default(), lines };
    translator.body(arguments)?;
    ll.ret(None);
    let Translator { machine: mut gpu, lines, .. } = translator;
    drop(lines);
    // The IR arrives optimised and the assembler optimises again, so LLVM only selects instructions.
    match gpu.libdevice.take() {
        Some(library) => calls::link_libdevice(ll, library),
        None => ll.optimize("function(early-cse,dce)"),
    }
    .map_err(failure)?;
    gpu.copy_popular_values();
    finish(ll, gpu.version).map_err(failure)
}

/// A PTX identifier like `name`, distinct from the symbols that a kernel may refer to.
fn entry_name(name: &str) -> String {
    let name: String = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let starts_well = name.strip_prefix('_').unwrap_or(&name).starts_with(|c: char| c.is_ascii_alphabetic());
    let reserved = matches!(&*name, "vprintf" | "WARP_SZ" | "function_name" | "inlined_at");
    if starts_well && !reserved { name } else { format!("kernel_{name}") }
}

struct Gpu<'a> {
    ll: &'a Llvm,
    function: &'a Function,
    target: &'a GpuTarget,
    options: &'a Options,
    threads: u32,
    kernel: Val,
    registers: Registers<'a>,
    arithmetic: Arithmetic<'a>,
    uses: SecondaryMap<Value, u32>,
    guards: Guards,
    wide_products: FxHashSet<[Value; 2]>,
    scratch: Option<Val>,
    libdevice: Option<Module<'static>>,
    /// The PTX version that the code so far needs, times ten.
    version: u32,
}

impl<'a> Gpu<'a> {
    fn new(ll: &'a Llvm, function: &'a Function, target: &'a GpuTarget, options: &'a Options, threads: u32) -> Gpu<'a> {
        let registers = Registers::new(ll);
        let ordinary = function.param_values().iter().map(|&param| match function.elem(param) {
            elem if elem.bits() < 32 => ll.int(8 * elem.bytes()),
            elem => registers.scalar(elem),
        });
        let maps = function.needs.tensor_maps.iter().map(|_| ll.pointer(0));
        let grid = std::iter::repeat_n(ll.int(32), if function.needs.persistent { 3 } else { 0 });
        let handover = function.needs.relay.iter().flat_map(|_| [registers.scalar(Scalar::PTR), ll.int(32)]);
        let parameters: Vec<_> = ordinary.chain(maps).chain(grid).chain(handover).collect();
        let kernel = ll.function(&entry_name(&function.name), ll.void().function(&parameters, false));
        kernel.set_calling_convention(LLVMCallConv::LLVMPTXKernelCallConv as u32);
        ll.attribute(kernel, Place::Function, "nounwind", 0);
        ll.string_attribute(kernel, Place::Function, "nvvm.reqntid", &threads.to_string());
        if function.needs.paired {
            ll.string_attribute(kernel, Place::Function, "nvvm.cluster_dim", "2,1,1");
        }
        if let Some(limit) = options.max_registers {
            // The block may have more warps than the user counted on. Registers are allotted to four at a time.
            let limit = limit.min((1 << 16) / threads.next_multiple_of(128) / 8 * 8);
            ll.string_attribute(kernel, Place::Function, "nvvm.maxnreg", &limit.to_string());
        }
        let maps = (function.params.len()..).take(function.needs.tensor_maps.len());
        for place in maps.map(|index| Place::Parameter(index as u32)) {
            ll.type_attribute(kernel, place, "byval", ll.int(8).array(128));
            ll.attribute(kernel, place, "align", 64);
            ll.string_attribute(kernel, place, "nvvm.grid_constant", "");
        }
        let arithmetic = Arithmetic {
            ll,
            fuse_multiply_add: options.fuse_multiply_add,
            halves: true,
            ptx: true,
            table_space: GLOBAL_SPACE,
        };
        Gpu {
            ll,
            function,
            target,
            options,
            threads,
            kernel,
            registers,
            arithmetic,
            uses: function.use_counts(),
            guards: Guards::of(function),
            wide_products: elementwise::wide_products(function),
            scratch: None,
            libdevice: None,
            version: BASE_VERSION,
        }
    }

    /// Starts the kernel's body, and gives its arguments.
    fn begin(&mut self) -> Vec<Parts> {
        self.ll.begin(self.kernel);
        let argument = |(&param, index)| match (self.function.elem(param), self.kernel.parameter(index)) {
            (Scalar::Bool, byte) => smallvec![self.ll.icmp_imm(Int::LLVMIntNE, byte, 0)],
            (elem, value) => smallvec![self.ll.bitcast(value, self.registers.scalar(elem))],
        };
        self.function.param_values().iter().zip(0..).map(argument).collect()
    }

    fn require_version(&mut self, version: u32) {
        self.version = self.version.max(version);
    }

    fn unsupported(&self, op: &OpData) -> String {
        translate::unsupported(self.function, op, &self.target.arch())
    }

    fn grid_register(&self, name: &str, axis: u8) -> Val {
        let axis = ["x", "y", "z"][usize::from(axis.min(2))];
        self.ll.intrinsic(&format!("llvm.nvvm.read.ptx.sreg.{name}.{axis}"), &[], &[])
    }

    fn parameter_after_maps(&self, index: u32) -> Val {
        self.kernel.parameter((self.function.params.len() + self.function.needs.tensor_maps.len()) as u32 + index)
    }

    fn scratch(&mut self) -> Val {
        let ll = self.ll;
        let declare = || ll.external_global("__scratch", ll.int(8).array(0), SHARED_SPACE).aligned(1024);
        ll.cast(Opcode::LLVMPtrToInt, *self.scratch.get_or_insert_with(declare), ll.int(32))
    }

    /// The ops that only move lanes.
    fn rearrange(&mut self, op: &OpData, values: &Table) -> Option<Parts> {
        let (function, registers) = (self.function, &mut self.registers);
        let ty = function.ty(*op.results.first()?);
        let count = ty.shape.count() as usize;
        let mut all_lanes = || -> Vec<Val> {
            op.operands.iter().flat_map(|&operand| registers.lanes(&values[operand], function.ty(operand))).collect()
        };
        let lanes = match op.kind {
            OpKind::Extract(lane) => {
                return Some(smallvec![registers.lane(&values[op.operands[0]], function.ty(op.operands[0]), lane)]);
            }
            OpKind::Pack => all_lanes(),
            OpKind::Splat => vec![all_lanes()[0]; count],
            OpKind::Iota => (0..count as u32).map(|lane| self.ll.i32(lane)).collect(),
            OpKind::Permute(ref picks) => {
                let lanes = all_lanes();
                picks.iter().map(|&pick| lanes[pick as usize]).collect()
            }
            _ => return None,
        };
        Some(registers.pack(&lanes, ty))
    }
}

impl Machine for Gpu<'_> {
    fn block(translator: &mut Translator<Self>, block: Block) -> Result<(), Diagnostic> {
        long_kernels::translate_in_pieces(translator, block)
    }

    fn guard(&self, op: &OpData, guard: Val) -> Val {
        self.hide_guard(op, guard)
    }

    fn loop_exit(&self, op: &OpData) -> Option<impl FnOnce()> {
        self.wait_on_leaving(op)
    }

    fn op(&mut self, op: &OpData, values: &Table) -> Result<Vec<Parts>, String> {
        let function = self.function;
        let result = match op.kind {
            OpKind::Const(bits) => Some(smallvec![self.registers.scalar(function.elem(op.results[0])).constant(bits)]),
            OpKind::ProgramId(axis) => Some(smallvec![self.grid_register("ctaid", axis)]),
            OpKind::NumPrograms(axis) if self.function.needs.persistent => {
                Some(smallvec![self.parameter_after_maps(axis.into())])
            }
            OpKind::NumPrograms(axis) => Some(smallvec![self.grid_register("nctaid", axis)]),
            OpKind::Scratch => Some(smallvec![self.scratch()]),
            OpKind::Cast(CastOp::Bitcast) => {
                let (value, to) = (op.operands[0], function.ty(op.results[0]));
                self.registers.bitcast(&values[value], function.ty(value), to)
            }
            OpKind::Libdevice { ref name } => Some(self.call_libdevice(name, op, values)?),
            OpKind::VecLoad { .. } | OpKind::VecStore { .. } => {
                return self.access(op, values).ok_or_else(|| self.unsupported(op));
            }
            OpKind::Atomic { .. } | OpKind::CompareExchange { .. } => self.atomic(op, values).map(|old| smallvec![old]),
            OpKind::InlineAsm { ref text, ref constraints, pack: 1, pure } => {
                return self.inline_asm(text, constraints, pure, op, values);
            }
            OpKind::Barrier => {
                self.ll.intrinsic("llvm.nvvm.barrier.cta.sync.aligned.all", &[], &[self.ll.i32(0)]);
                return Ok(Vec::new());
            }
            OpKind::Assert { ref message } => {
                self.assert(message, op, values);
                return Ok(Vec::new());
            }
            OpKind::Print { .. } => return self.print(op, values).map(|()| Vec::new()),
            OpKind::Gpu(primitive) => return self.primitive(primitive, op, values).ok_or_else(|| self.unsupported(op)),
            ref kind if kind.is_elementwise() => self.elementwise(op, values),
            _ => self.rearrange(op, values),
        };
        result.map(|parts| vec![parts]).ok_or_else(|| self.unsupported(op))
    }
}
