//! The primitives of thread IR: synchronisation, matrix instructions and asynchronous copies.

use kernelc_ir::{GpuOp, MatrixTypes, OpData, Scalar, ShuffleMode, entry_registers};
use smallvec::smallvec;

use super::Gpu;
use super::inline_asm::Statement;
use crate::llvm::{Int, Opcode, Place, Val};
use crate::translate::{Parts, Table};

/// A matrix instruction's name for an element.
fn element(elem: Scalar, input: bool) -> &'static str {
    match elem {
        Scalar::F32 if input => "tf32",
        Scalar::I8 => "s8",
        Scalar::I32 => "s32",
        _ => elem.name().trim_start_matches("f8"),
    }
}

/// The accumulator's, A's and B's.
fn elements(types: MatrixTypes) -> String {
    format!("{}.{}.{}", element(types.accumulator, false), element(types.a, true), element(types.b, true))
}

impl Gpu<'_> {
    /// `None` if the target lacks it.
    pub(super) fn primitive(&mut self, primitive: GpuOp, op: &OpData, values: &Table) -> Option<Vec<Parts>> {
        use GpuOp::*;
        let (ll, operands) = (self.ll, values.singles(&op.operands));
        let plain = |text: &str| Statement::new(self).finish(text);
        let results = match primitive {
            ThreadId => vec![ll.annotate(self.grid_register("tid", 0), "range", &[ll.i32(0), ll.i32(self.threads)])],
            Shuffle(mode) => {
                let name = match mode {
                    ShuffleMode::Xor => "llvm.nvvm.shfl.sync.bfly.i32",
                    ShuffleMode::Index => "llvm.nvvm.shfl.sync.idx.i32",
                };
                vec![ll.intrinsic(name, &[], &[ll.i32(u32::MAX), operands[0], operands[1], ll.i32(31)])]
            }
            BlockCount => vec![self.grid_register("nctaid", 0)],
            Handover => vec![self.parameter_after_maps(3), self.parameter_after_maps(4)],
            OpaqueZero => {
                let text = "{ .reg .b32 size; mov.u32 size, %dynamic_smem_size; set.eq.u32.u32 $0, size, 0xffffffff; }";
                ll.asm(text, "=r", &[ll.int(32)], &[], false)
            }
            // LLVM would merge its own from several branches, and choose every operand.
            FunnelShift => ll.asm("shf.r.wrap.b32 $0, $1, $2, $3;", "=r,r,r,r", &[ll.int(32)], &operands, false),
            SyncWarp => plain("bar.warp.sync -1;"),
            Elect if self.target.hopper => ll.asm("elect.sync _|$0, -1;", "=b", &[ll.int(1)], &[], false),
            Elect => vec![ll.icmp_imm(Int::LLVMIntEQ, ll.intrinsic("llvm.nvvm.read.ptx.sreg.laneid", &[], &[]), 0)],
            BarrierSync { threads } | BarrierArrive { threads } => {
                let mut statement = Statement::new(self);
                // A constant lets the assembler reserve only the barriers that are used.
                let barrier = match self.function.constant(op.operands[0]) {
                    Some(barrier) => barrier.to_string(),
                    None => statement.input(operands[0]),
                };
                let action = if matches!(primitive, BarrierSync { .. }) { "sync" } else { "arrive" };
                statement.finish(&format!("bar.{action} {barrier}, {threads};"))
            }
            // Before sm_90, a grid starts only when the earlier ones have ended.
            GridWait | GridRelease if self.target.capability < 90 => Vec::new(),
            GridWait => plain("griddepcontrol.wait;"),
            GridRelease => plain("griddepcontrol.launch_dependents;"),
            Mma(types) => self.mma(types, &operands)?,
            LoadMatrix { count, transpose } => {
                let mut statement = Statement::new(self);
                let registers = statement.output_list((0..count).map(|_| ll.int(32)));
                let address = statement.address(self.address(op.operands[0], values));
                statement.finish(&format!("ld{} {registers}, {address};", matrices(count, transpose)))
            }
            CopyAsync { bytes } => {
                let mut statement = Statement::new(self);
                let [to, from] = [0, 1].map(|index| statement.address(self.address(op.operands[index], values)));
                let ignore = match operands[2].is_all_ones() {
                    true => String::new(),
                    false => format!(", {}", statement.input(ll.op_imm(Opcode::LLVMXor, operands[2], 1))),
                };
                let cache = if bytes == 16 { "cg" } else { "ca" };
                statement.finish(&format!("cp.async.{cache}.shared.global {to}, {from}, {bytes}{ignore};"))
            }
            CachePrefetch => {
                let mut statement = Statement::new(self);
                let (guard, address) =
                    (statement.guard(operands[1]), statement.address(self.address(op.operands[0], values)));
                statement.finish(&format!("{guard}prefetch.global.L2 {address};"))
            }
            Fence(scope) => plain(&format!("fence.acq_rel.{};", super::memory::scope_name(scope))),
            AddVector { elem, scope, .. } => self.add_vector(elem, scope, op, values)?,
            CopyCommit => plain("cp.async.commit_group;"),
            CopyWait { pending } => plain(&format!("cp.async.wait_group {pending};")),
            _ if self.target.hopper => self.hopper_primitive(primitive, op, values)?,
            _ => return None,
        };
        Some(results.into_iter().map(|result| smallvec![result]).collect())
    }

    fn mma(&mut self, types: MatrixTypes, operands: &[Val]) -> Option<Vec<Val>> {
        if types.a.is_fp8() {
            self.target.fp8.then_some(())?;
            self.require_version(if types.accumulator == Scalar::F16 { 87 } else { 84 });
        }
        let (shape, a_count, b_count) = match types.a {
            Scalar::F64 => ("m8n8k4".into(), 1, 1),
            elem => (format!("m16n8k{}", 32 / elem.bytes()), 4, 2),
        };
        let (a, b, c) = (&operands[..a_count], &operands[a_count..][..b_count], &operands[a_count + b_count..]);
        let mut statement = Statement::new(self);
        let d: Vec<String> = c.iter().map(|value| statement.output(value.ty())).collect();
        let [a, b, c] = [a, b, c].map(|registers| statement.input_list(registers));
        let (elements, accumulator) = (elements(types), element(types.accumulator, false));
        let into = |d: &[String]| {
            format!("mma.sync.aligned.{shape}.row.col.{elements}.{accumulator} {{{}}}, {a}, {b}, {c};", d.join(", "))
        };
        if !types.a.is_fp8() {
            return Some(statement.finish(&into(&d)));
        }
        // ptxas expands this into several instructions, which write one result before they read the next accumulator.
        let fresh: Vec<String> = (0..d.len()).map(|index| format!("sum{index}")).collect();
        let moves: String = d.iter().zip(&fresh).map(|(to, from)| format!(" mov.b32 {to}, {from};")).collect();
        Some(statement.finish(&format!("{{ .reg .b32 sum<{}>; {}{moves} }}", d.len(), into(&fresh))))
    }

    fn hopper_primitive(&self, primitive: GpuOp, op: &OpData, values: &Table) -> Option<Vec<Val>> {
        use GpuOp::*;
        let (ll, operands) = (self.ll, values.singles(&op.operands));
        let mut s = Statement::new(self);
        let at = |s: &mut Statement, index: usize| s.address(self.address(op.operands[index], values));
        let enabled = |s: &mut Statement| s.guard(operands[operands.len() - 1]);
        let tile = |s: &mut Statement, rank: u8| {
            let coordinates = &operands[operands.len() - 1 - usize::from(rank)..][..rank.into()];
            format!("[{}, {}]", s.input(operands[0]), s.input_list(coordinates))
        };
        let text = match primitive {
            SetRegisters { count, increase } => {
                // The assembler ignores the instruction unless it knows how many registers a thread starts with.
                ll.string_attribute(
                    self.kernel,
                    Place::Function,
                    "nvvm.maxnreg",
                    &entry_registers(self.function).to_string(),
                );
                format!("setmaxnreg.{}.sync.aligned.u32 {count};", if increase { "inc" } else { "dec" })
            }
            StoreMatrix { count, transpose } => {
                format!("st{} {}, {};", matrices(count, transpose), at(&mut s, 0), s.input_list(&operands[1..]))
            }
            Wgmma { types, n, a_in_registers, transpose_a, transpose_b } => {
                let (a, rest) = operands.split_at(if a_in_registers { 4 } else { 1 });
                // ptxas would take what it knows of the bits that come in to hold of the results too.
                let overwrites = rest[1].is_constant() && !rest[1].is_all_ones();
                let d =
                    if overwrites { s.outputs(rest[2..].iter().map(|sum| sum.ty())) } else { s.updates(&rest[2..]) };
                let (a, b) = (s.inputs(a), s.input(rest[0]));
                let accumulate =
                    if rest[1].is_constant() { u8::from(rest[1].is_all_ones()).to_string() } else { s.input(rest[1]) };
                let scales = if types.a == Scalar::I8 { "" } else { ", 1, 1" };
                let transposes = match [transpose_a, transpose_b].map(u8::from) {
                    _ if types.a.bits() != 16 => String::new(),
                    [_, b] if a_in_registers => format!(", {b}"),
                    [a, b] => format!(", {a}, {b}"),
                };
                let name = format!("m64n{n}k{}.{}", 32 / types.a.bytes(), elements(types));
                format!("wgmma.mma_async.sync.aligned.{name} {d}, {a}, {b}, {accumulate}{scales}{transposes};")
            }
            WgmmaFence => return Some(self.pass_through("wgmma.fence.sync.aligned;", &operands)),
            WgmmaWait { pending } => {
                return Some(self.pass_through(&format!("wgmma.wait_group.sync.aligned {pending};"), &operands));
            }
            WgmmaCommit => "wgmma.commit_group.sync.aligned;".into(),
            ProxyFence => "fence.proxy.async.shared::cta;".into(),
            MbarrierInit { count } => {
                format!("{}mbarrier.init.shared::cta.b64 {}, {count};", enabled(&mut s), at(&mut s, 0))
            }
            MbarrierInitFence => "fence.mbarrier_init.release.cluster;".into(),
            MbarrierArrive => format!("{}mbarrier.arrive.shared::cta.b64 _, {};", enabled(&mut s), at(&mut s, 0)),
            MbarrierExpect => {
                let (guard, barrier, bytes) = (enabled(&mut s), at(&mut s, 0), s.input(operands[1]));
                format!("{guard}mbarrier.arrive.expect_tx.shared::cta.b64 _, {barrier}, {bytes};")
            }
            MbarrierWait => {
                let attempt = format!(
                    "mbarrier.try_wait.parity.shared::cta.b64 done, {}, {};",
                    at(&mut s, 0),
                    s.input(operands[1])
                );
                format!("{{\n\t.reg .pred done;\n\tagain:\n\t{attempt}\n\t@!done bra.uni again;\n\t}}")
            }
            MbarrierInvalidate => format!("{}mbarrier.inval.shared::cta.b64 {};", enabled(&mut s), at(&mut s, 0)),
            TensorMap(index) => {
                // The address stays a generic one, which is what the instructions take.
                let map = self.kernel.parameter(self.function.params.len() as u32 + index);
                return Some(vec![ll.reinterpret(ll.to_bits(map), self.registers.scalar(Scalar::PTR))]);
            }
            TensorMapPrefetch => format!("{}prefetch.tensormap [{}];", enabled(&mut s), s.input(operands[0])),
            PairSync => "barrier.cluster.arrive.aligned;\n\tbarrier.cluster.wait.aligned;".into(),
            MbarrierArriveAt => {
                let (guard, own, block) = (enabled(&mut s), s.input(operands[0]), s.input(operands[1]));
                let arrive = format!("{guard}mbarrier.arrive.shared::cluster.b64 _, [remote];");
                format!("{{\n\t.reg .b32 remote;\n\tmapa.shared::cluster.u32 remote, {own}, {block};\n\t{arrive}\n\t}}")
            }
            TensorLoad { rank } | TensorLoadToPair { rank } => {
                let (guard, to, from, barrier) = (enabled(&mut s), at(&mut s, 1), tile(&mut s, rank), at(&mut s, 2));
                let name = format!("cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes");
                let (multicast, blocks) =
                    if matches!(primitive, TensorLoad { .. }) { ("", "") } else { (".multicast::cluster", ", 3") };
                format!("{guard}{name}{multicast} {to}, {from}, {barrier}{blocks};")
            }
            TensorStore { rank } => {
                let (guard, to, from) = (enabled(&mut s), tile(&mut s, rank), at(&mut s, 1));
                format!("{guard}cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group {to}, {from};")
            }
            BulkCommit => "cp.async.bulk.commit_group;".into(),
            BulkWait { pending, read } => {
                format!("cp.async.bulk.wait_group{} {pending};", if read { ".read" } else { "" })
            }
            _ => return None,
        };
        Some(s.finish(&text))
    }

    /// An instruction that LLVM takes to change `values`, so that nothing that makes or uses them crosses it.
    fn pass_through(&self, text: &str, values: &[Val]) -> Vec<Val> {
        let is_register = |value: &Val| value.ty().bits() >= 32;
        let mut statement = Statement::new(self);
        statement.updates(&values.iter().copied().filter(is_register).collect::<Vec<_>>());
        let mut updated = statement.finish(text).into_iter();
        values
            .iter()
            .map(|value| if is_register(value) { updated.next().expect("it was tied") } else { *value })
            .collect()
    }
}

fn matrices(count: u8, transpose: bool) -> String {
    format!("matrix.sync.aligned.m8n8.x{count}{}.shared.b16", if transpose { ".trans" } else { "" })
}
