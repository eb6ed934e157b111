//! Loop IR to a native object.

mod atomics;
mod float_mode;
mod halves;
mod host;
mod libm;
mod load;
mod memory;
mod outline;
mod vectors;

use inkwell::OptimizationLevel;
use inkwell::targets::FileType;
use kernelc_ir::{
    BinaryOp, Block, CastOp, CpuTarget, Diagnostic, Function, Loc, OpData, OpKind, Scalar, Stage, Type, Value,
};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use crate::Options;
use crate::arithmetic::Arithmetic;
use crate::llvm::{self, Int, Llvm, Opcode, Place, Ty, Val};
use crate::print::Line;
use crate::translate::{self, Machine, Parts, Table, Translator};
pub use host::{host_cpu, named_cpu};
pub use load::{CpuEntry, CpuPause, LoadedObject};
use outline::Frame;

/// The symbol of every object's [`CpuEntry`].
const ENTRY: &str = "kernelc_entry";
/// The symbol of the [`CpuPause`] that an object imports if its programs may wait for each other.
const PAUSE: &str = "kernelc_pause";

/// The IR arrives folded, hoisted and vectorised. These passes tidy what the translation adds.
const PASSES: &str = "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm))";

/// More sums than any one address takes.
const LONG_CHAIN: u32 = 32;

/// Loop IR to the bytes of an object file, which refers to nothing but libc, libm and [`CpuPause`].
pub fn compile_cpu(function: &Function, target: &CpuTarget, options: &Options) -> Result<Vec<u8>, Diagnostic> {
    with_module(function, target, options, |ll| ll.emit(FileType::Object))
}

/// The LLVM IR behind [`compile_cpu`].
pub fn cpu_llvm_ir(function: &Function, target: &CpuTarget, options: &Options) -> Result<String, Diagnostic> {
    with_module(function, target, options, |ll| Ok(ll.text()))
}

/// The assembly behind [`compile_cpu`].
pub fn cpu_assembly(function: &Function, target: &CpuTarget, options: &Options) -> Result<String, Diagnostic> {
    with_module(function, target, options, |ll| ll.assembly())
}

/// Another compiler's LLVM IR to an object file. It must define `kernelc_entry` as a [`CpuEntry`].
pub fn compile_llvm_ir(text: &str, target: &CpuTarget) -> Result<Vec<u8>, String> {
    // The processor's own conversion to `bf16` flushes subnormals.
    let features = format!("{},-avx512bf16,-avxneconvert", target.features);
    let features = if target.is_x86() { features.trim_start_matches(',') } else { &target.features };
    let ll = Llvm::new(llvm::target_machine(&target.triple, &target.cpu, features, OptimizationLevel::Less)?);
    ll.include(text)?;
    ll.optimize("default<O1>")?;
    ll.emit(FileType::Object)
}

fn with_module<T>(
    function: &Function,
    target: &CpuTarget,
    options: &Options,
    finish: impl FnOnce(&Llvm) -> Result<T, String>,
) -> Result<T, Diagnostic> {
    let failure = |message: String| function.diagnostic(Loc::UNKNOWN, message);
    if function.stage != Stage::Loop {
        return Err(failure("only loop IR can be compiled for a CPU".into()));
    }
    let machine = llvm::target_machine(&target.triple, &target.cpu, &target.features, OptimizationLevel::Less)
        .map_err(failure)?;
    let ll = &Llvm::new(machine);
    build_entry(ll, function, target, options)?;
    ll.optimize(PASSES).and_then(|()| finish(ll)).map_err(failure)
}

fn describe_function(ll: &Llvm, function: Val, target: &CpuTarget) {
    ll.attribute(function, Place::Function, "nounwind", 0);
    for name in ["prefer-vector-width", "min-legal-vector-width"] {
        ll.string_attribute(function, Place::Function, name, &(8 * target.vector_bytes).to_string());
    }
}

/// The loop over programs, with the kernel as its body.
fn build_entry<'a>(
    ll: &'a Llvm,
    function: &'a Function,
    target: &'a CpuTarget,
    options: &Options,
) -> Result<(), Diagnostic> {
    let (pointer, word) = (ll.pointer(0), ll.int(64));
    let entry = ll.function(ENTRY, ll.int(32).function(&[pointer, pointer, word, word, pointer], false));
    describe_function(ll, entry, target);
    ll.attribute(entry, Place::Parameter(4), "noalias", 0);
    ll.attribute(entry, Place::Parameter(4), "align", 64);
    ll.begin(entry);
    let [slots, grid, first, end, scratch] = [0, 1, 2, 3, 4].map(|index| entry.parameter(index));
    float_mode::rerun_unless_standard(ll, target, || ll.call(entry, &[slots, grid, first, end, scratch]));
    let (start, body, done) = (ll.label(), ll.label(), ll.label());
    ll.branch(ll.icmp(Int::LLVMIntULT, first, end), start, done);

    ll.enter(start);
    let argument = |(&param, index)| {
        let (elem, slot) = (function.elem(param), ll.offset(slots, ll.i32(index), 8));
        smallvec![match elem {
            Scalar::Bool => ll.resize(ll.load(word, slot, 8), 1, false),
            // The low bits come first.
            _ => ll.load(scalar_type(ll, elem), slot, 8),
        }]
    };
    let arguments = function.param_values().iter().zip(0..).map(argument).collect();
    let grid = [0, 1, 2].map(|axis| ll.load(ll.int(32), ll.offset(grid, ll.i32(axis), 4), 4));
    let mut rest = first;
    let first_program = grid.map(|extent| {
        let extent = ll.resize(extent, 64, false);
        let index = ll.op(Opcode::LLVMURem, rest, extent);
        rest = ll.op(Opcode::LLVMUDiv, rest, extent);
        ll.resize(index, 32, false)
    });
    let before = ll.jump(body);

    ll.enter(body);
    let (linear, ids) = (ll.phi(first, before), first_program.map(|index| ll.phi(index, before)));
    let arithmetic =
        Arithmetic { ll, fuse_multiply_add: options.fuse_multiply_add, halves: false, ptx: false, table_space: 0 };
    let next = ll.op_imm(Opcode::LLVMAdd, linear, 1);
    let run = [ll.op(Opcode::LLVMSub, linear, first), ll.op(Opcode::LLVMSub, end, next)];
    let program = Program { ids, grid, run, scratch, frame: Frame::reserve(ll) };
    let (frame, chains) = Default::default();
    let machine = Cpu { ll, function, target, arithmetic, program, frame, asserts: 0, exits: 0, chains };
    let mut translator = Translator { ll, function, machine, values: Table::default(), lines: None };
    translator.body(arguments)?;
    translator.machine.frame.finish(ll, program.frame);
    let mut carry = ll.int(1).constant(1);
    for (index, extent) in ids.into_iter().zip(grid) {
        let next = ll.op(Opcode::LLVMAdd, index, ll.resize(carry, 32, false));
        carry = ll.icmp(Int::LLVMIntEQ, next, extent);
        index.add_incoming(ll.select(carry, ll.i32(0), next), ll.here());
    }
    linear.add_incoming(next, ll.branch(ll.icmp(Int::LLVMIntNE, next, end), body, done));

    ll.enter(done);
    memory::finish_streaming(ll, function, target);
    ll.ret(Some(ll.i32(0)));
    Ok(())
}

/// Floats narrower than 32 bits are held as integers, for which LLVM never calls a run-time library.
fn scalar_type(ll: &Llvm, elem: Scalar) -> Ty {
    match elem {
        Scalar::F32 => ll.f32(),
        Scalar::F64 => ll.f64(),
        Scalar::Ptr(_) => ll.pointer(0),
        _ => ll.int(elem.bits()),
    }
}

/// What the function being built knows of the running program.
#[derive(Clone, Copy)]
struct Program {
    ids: [Val; 3],
    grid: [Val; 3],
    /// How many programs of this call come before it, and how many after.
    run: [Val; 2],
    scratch: Val,
    frame: Val,
}

impl Program {
    fn to_array(self) -> [Val; 10] {
        let Program { ids: [x, y, z], grid: [width, height, depth], run: [before, after], scratch, frame } = self;
        [frame, scratch, x, y, z, width, height, depth, before, after]
    }

    fn from_array([frame, scratch, x, y, z, width, height, depth, before, after]: [Val; 10]) -> Program {
        Program { ids: [x, y, z], grid: [width, height, depth], run: [before, after], scratch, frame }
    }
}

struct Cpu<'a> {
    ll: &'a Llvm,
    function: &'a Function,
    target: &'a CpuTarget,
    arithmetic: Arithmetic<'a>,
    program: Program,
    frame: Frame,
    /// How many `Assert`s have been built.
    asserts: u32,
    /// How many ops have been built that can end the run.
    exits: u32,
    /// For each scalar sum, the length of the chain of sums that LLVM can see behind it.
    chains: FxHashMap<Value, u32>,
}

impl Cpu<'_> {
    fn ty(&self, ty: Type) -> Ty {
        let elem = scalar_type(self.ll, ty.elem);
        if ty.is_scalar() { elem } else { elem.vector(ty.shape.count() as u32) }
    }

    /// Computes a value of type `result` from one lane of each operand at a time.
    fn lane_by_lane(
        &self,
        operands: &[Val],
        result: Ty,
        mut compute: impl FnMut(&[Val]) -> Option<Val>,
    ) -> Option<Val> {
        let Some(lanes) = result.lanes() else { return compute(operands) };
        let lane = |lane| compute(&operands.iter().map(|&operand| self.ll.extract(operand, lane)).collect::<Parts>());
        Some(self.ll.pack(&(0..lanes).map(lane).collect::<Option<Vec<_>>>()?))
    }

    /// Hides where a long chain of sums comes from, since LLVM's scalar evolution takes cubic time in its length.
    fn cut_chain(&mut self, op: &OpData, value: Val) -> Val {
        let ty = self.function.ty(op.results[0]);
        let is_sum = matches!(op.kind, OpKind::PtrAdd { .. } | OpKind::Binary(BinaryOp::Add | BinaryOp::Sub));
        if !is_sum || !ty.is_scalar() || !matches!(ty.elem, Scalar::I32 | Scalar::I64 | Scalar::PTR) {
            return value;
        }
        let length = 1 + op.operands.iter().filter_map(|operand| self.chains.get(operand)).max().unwrap_or(&0);
        if length < LONG_CHAIN {
            self.chains.insert(op.results[0], length);
            return value;
        }
        self.hidden(value)
    }

    /// The same integer or pointer, of which LLVM knows nothing.
    fn hidden(&self, value: Val) -> Val {
        self.ll.asm("", "=r,0", &[value.ty()], &[value], true)[0]
    }

    fn assert(&mut self, condition: Val) {
        let ll = self.ll;
        let holds =
            if condition.ty().lanes().is_some() { ll.apply("llvm.vector.reduce.and", &[condition]) } else { condition };
        self.asserts += 1;
        self.return_unless(holds, ll.i32(self.asserts));
    }

    fn return_unless_zero(&mut self, status: Val) {
        self.return_unless(self.ll.icmp_imm(Int::LLVMIntEQ, status, 0), status);
    }

    fn return_unless(&mut self, holds: Val, status: Val) {
        let ll = self.ll;
        self.exits += 1;
        let (failed, after) = (ll.label(), ll.label());
        ll.branch(holds, after, failed);
        ll.enter(failed);
        ll.ret(Some(status));
        ll.enter(after);
    }

    fn print(&self, op: &OpData, operands: &[Val]) -> Option<()> {
        let ll = self.ll;
        let elems: Vec<Scalar> = op.operands.iter().map(|&operand| self.function.elem(operand)).collect();
        // It writes each line whole and keeps no buffer.
        let dprintf = ll.function("dprintf", ll.int(32).function(&[ll.int(32), ll.pointer(0)], true));
        for lane in 0..operands.first().and_then(|first| first.ty().lanes()).unwrap_or(1) {
            let scalars: Vec<_> =
                operands.iter().zip(&elems).map(|(&value, &elem)| (ll.extract(value, lane), elem)).collect();
            let line = Line::new(ll, self.program.ids, &op.kind, &scalars)?;
            ll.call(dprintf, &[&[ll.i32(1), ll.string(&line.format, 0)], &line.arguments[..]].concat());
        }
        Some(())
    }

    /// The ops without a result.
    fn effect(&mut self, op: &OpData, operands: &[Val]) -> Option<()> {
        match op.kind {
            // A program is one thread, but another may be waiting for its stores, which must not sink below this.
            OpKind::Barrier => _ = self.ll.asm("", "~{memory}", &[], &[], false),
            OpKind::Prefetch { level } => self.prefetch(operands[0], level),
            OpKind::Pause => self.return_unless_zero(self.ll.call_external(PAUSE, self.ll.int(32), operands)),
            OpKind::Assert { .. } => self.assert(operands[0]),
            OpKind::Print { .. } => self.print(op, operands)?,
            _ => self.store(op, operands)?,
        }
        Some(())
    }

    fn value(&self, op: &OpData, operands: &[Val]) -> Option<Val> {
        let ty = self.function.ty(op.results[0]);
        let (to, result) = (ty.elem, self.ty(ty));
        let from = op.operands.first().map_or(to, |&first| self.function.elem(first));
        match (&op.kind, from, to) {
            (&OpKind::Const(bits), ..) => Some(result.constant(bits)),
            (&OpKind::ProgramId(axis), ..) => self.program.ids.get(usize::from(axis)).copied(),
            (&OpKind::NumPrograms(axis), ..) => self.program.grid.get(usize::from(axis)).copied(),
            (OpKind::ProgramsBefore, ..) => Some(self.program.run[0]),
            (OpKind::ProgramsAfter, ..) => Some(self.program.run[1]),
            (OpKind::Scratch, ..) => Some(self.program.scratch),
            (OpKind::Cast(CastOp::Float | CastOp::FloatTowardZero), Scalar::F16 | Scalar::BF16, Scalar::F32) => {
                Some(self.widen(operands[0], from))
            }
            (OpKind::Cast(CastOp::Float), Scalar::F32, Scalar::F16 | Scalar::BF16) => {
                Some(self.narrow(operands[0], to))
            }
            (OpKind::Binary(BinaryOp::FScale), Scalar::F32 | Scalar::F64, _) if self.target.has_feature("avx512f") => {
                Some(self.scale(operands[0], operands[1]))
            }
            // Arm's `fminnm` skips only quiet NaNs.
            (&OpKind::Binary(op @ (BinaryOp::FMin | BinaryOp::FMax)), Scalar::F32 | Scalar::F64, _)
                if !self.target.is_x86() =>
            {
                Some(self.ll.apply(if op == BinaryOp::FMin { "llvm.minimumnum" } else { "llvm.maximumnum" }, operands))
            }
            (OpKind::Load(_) | OpKind::VecLoad { .. }, ..) => self.load(op, operands),
            (OpKind::Atomic { .. } | OpKind::CompareExchange { .. }, ..) => self.atomic(&op.kind, operands, to),
            (&OpKind::DotBytes { unsigned }, ..) => self.dot_bytes(unsigned, operands),
            (kind, ..) if kind.is_elementwise() => self.arithmetic.elementwise(kind, operands, from, to, result),
            (kind, ..) => self.rearrange(kind, operands, result),
        }
    }
}

impl Machine for Cpu<'_> {
    fn block(translator: &mut Translator<Self>, block: Block) -> Result<(), Diagnostic> {
        translator.outline(block)
    }

    fn op(&mut self, op: &OpData, values: &Table) -> Result<Vec<Parts>, String> {
        let operands = values.singles(&op.operands);
        let results = match op.kind {
            OpKind::InlineAsm { .. } => return Err("inline PTX cannot run on a CPU".into()),
            OpKind::Libdevice { ref name } => Some(vec![smallvec![self.call_libm(name, op, &operands)?]]),
            _ if op.results.is_empty() => self.effect(op, &operands).map(|()| Vec::new()),
            _ => self.value(op, &operands).map(|value| vec![smallvec![self.cut_chain(op, value)]]),
        };
        results.ok_or_else(|| translate::unsupported(self.function, op, "a CPU"))
    }
}
