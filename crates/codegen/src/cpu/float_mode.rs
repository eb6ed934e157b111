//! A thread may have been set to flush subnormals or to round another way, as by `torch.set_flush_denormal`. Results
//! would then depend on which thread ran a program.

use kernelc_ir::CpuTarget;

use crate::llvm::{Int, Llvm, Opcode, Val};

/// The bits of MXCSR and of FPCR that change results. All are normally clear.
const X86_MODES: u64 = 0xe040;
const ARM_MODES: u64 = 0x07c8_0007;

/// If the thread is in such a mode, leaves it, returns what `run` gives, and restores it. Otherwise the code goes on.
pub(super) fn rerun_unless_standard(ll: &Llvm, target: &CpuTarget, run: impl FnOnce() -> Val) {
    let cell = target.is_x86().then(|| ll.local(ll.int(32), 4));
    let control = match cell {
        Some(cell) => (ll.intrinsic("llvm.x86.sse.stmxcsr", &[], &[cell]), ll.load(ll.int(32), cell, 4)).1,
        None => ll.intrinsic("llvm.aarch64.get.fpcr", &[], &[]),
    };
    let set = |control: Val| match cell {
        Some(cell) => (ll.store(cell, control, 4), ll.intrinsic("llvm.x86.sse.ldmxcsr", &[], &[cell])).1,
        None => ll.intrinsic("llvm.aarch64.set.fpcr", &[], &[control]),
    };
    let standard = ll.op_imm(Opcode::LLVMAnd, control, !if target.is_x86() { X86_MODES } else { ARM_MODES });
    let (unusual, after) = (ll.label(), ll.label());
    ll.branch(ll.icmp(Int::LLVMIntEQ, control, standard), after, unusual);
    ll.enter(unusual);
    set(standard);
    let status = run();
    set(control);
    ll.ret(Some(status));
    ll.enter(after);
}
