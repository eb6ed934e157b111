//! Calls out of a kernel: to NVIDIA's libdevice, and to the driver for `Print` and `Assert`.

use std::path::Path;

use inkwell::llvm_sys::bit_reader::LLVMGetBitcodeModuleInContext2;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::module::{Linkage, Module};
use inkwell::values::AsValueRef;
use kernelc_ir::{OpData, Scalar};

use super::{GLOBAL_SPACE, Gpu};
use crate::llvm::{self, Llvm, Opcode, Val};
use crate::nvidia;
use crate::print::Line;
use crate::rounding::{Directed, Direction};
use crate::translate::{Parts, Table};

/// Reads the declarations only. The linker reads the bodies that a kernel needs.
fn open_libdevice(ll: &Llvm, path: &Path) -> Result<Module<'static>, String> {
    let unreadable = |cause: String| format!("cannot read {}: {cause}", path.display());
    let bytes = std::fs::read(path).map_err(|error| unreadable(error.to_string()))?;
    let buffer = MemoryBuffer::create_from_memory_range_copy(&bytes, "libdevice");
    let (raw, mut module) = (buffer.as_mut_ptr(), std::ptr::null_mut());
    // SAFETY: on success the module owns the buffer, and we own the module.
    unsafe {
        if LLVMGetBitcodeModuleInContext2(ll.context.raw(), raw, &mut module) != 0 {
            std::mem::forget(buffer);
            return Err(unreadable(llvm::reported_errors().err().unwrap_or_default()));
        }
        std::mem::forget(buffer);
        Ok(Module::new(module))
    }
}

/// Brings in the functions that the kernel calls, and optimises the module.
pub(super) fn link_libdevice(ll: &Llvm, library: Module<'static>) -> Result<(), String> {
    for function in library.get_functions().filter(|function| !function.as_global_value().is_declaration()) {
        if function.get_linkage() == Linkage::External {
            function.set_linkage(Linkage::LinkOnceODR);
        }
    }
    ll.link(library)?;
    ll.optimize(
        "nvvm-reflect,function(sroa,simplifycfg),always-inline,globaldce,\
         function(sroa,early-cse,instsimplify,simplifycfg,infer-address-spaces,dce)",
    )
}

/// The functions that are one instruction, and need no library.
fn instruction_for(name: &str, arguments: &[Scalar], result: Scalar) -> Option<String> {
    use Scalar::{F32, I32};
    if let Some(Directed { operation, direction, unsigned }) = Directed::parse(name, arguments, result) {
        let mode = match direction {
            Direction::Down => "rm",
            Direction::Up => "rp",
            Direction::TowardZero => "rz",
        };
        let source = match arguments[0] {
            _ if operation != "cvt" => String::new(),
            from if from.is_float() => format!(".{from}"),
            from => format!(".{}{}", if unsigned { 'u' } else { 's' }, from.bits()),
        };
        return Some(format!("{operation}.{mode}.{result}{source}"));
    }
    let instruction = match (name, arguments, result) {
        ("__nv_fast_log2f", [F32], F32) => "lg2.approx.ftz.f32",
        ("__nv_fast_sinf", [F32], F32) => "sin.approx.ftz.f32",
        ("__nv_fast_cosf", [F32], F32) => "cos.approx.ftz.f32",
        ("__nv_fast_fdividef", [F32, F32], F32) => "div.approx.ftz.f32",
        ("__nv_saturatef", [F32], F32) => "cvt.sat.f32.f32",
        ("__nv_byte_perm", [I32, I32, I32], I32) => "prmt.b32",
        _ => return None,
    };
    Some(instruction.into())
}

impl Gpu<'_> {
    pub(super) fn call_libdevice(&mut self, name: &str, op: &OpData, values: &Table) -> Result<Parts, String> {
        let arguments: Vec<Scalar> = op.operands.iter().map(|&operand| self.function.elem(operand)).collect();
        let (ll, to) = (self.ll, self.function.elem(op.results[0]));
        let result = self.registers.scalar(to);
        if let Some(instruction) = instruction_for(name, &arguments, to).map(|name| self.flushing(&name)) {
            let compute = |gpu: &mut Self, arguments: &[Val]| {
                // The top bit of each of `prmt`'s selectors would spread a sign.
                let selectors =
                    |&selectors: &Val| [arguments[0], arguments[1], ll.op_imm(Opcode::LLVMAnd, selectors, 0x7777)];
                let masked = arguments.get(2).filter(|_| to == Scalar::I32).map(selectors);
                Some(gpu.instruction(&instruction, result, masked.as_ref().map_or(arguments, |masked| masked)))
            };
            return self.lane_by_lane(op, values, compute).ok_or_else(|| self.unsupported(op));
        }
        if self.libdevice.is_none() {
            let path = self.options.libdevice.clone().or_else(nvidia::find_libdevice).ok_or_else(|| {
                format!(
                    "`{name}` needs NVIDIA's libdevice.10.bc: install kernelc[cuda], or set CUDA_HOME to a CUDA toolkit"
                )
            })?;
            self.libdevice = Some(open_libdevice(self.ll, &path)?);
        }
        let found =
            self.libdevice.as_ref().filter(|_| !name.contains('\0')).and_then(|library| library.get_function(name));
        let found = found.filter(|function| name.starts_with("__nv_") && !function.as_global_value().is_declaration());
        let definition =
            Val::from_raw(found.ok_or_else(|| format!("libdevice has no function `{name}`"))?.as_value_ref());
        let call = |_: &mut Self, arguments: &[Val]| {
            ll.has_signature(definition, result, arguments).then(|| ll.call_external(name, result, arguments))
        };
        self.lane_by_lane(op, values, call).ok_or_else(|| {
            let arguments: Vec<_> = arguments.iter().map(|argument| argument.name()).collect();
            format!("libdevice's `{name}` is not a function from ({}) to {to}", arguments.join(", "))
        })
    }

    fn generic_string(&self, text: &str) -> Val {
        self.ll.cast(Opcode::LLVMAddrSpaceCast, self.ll.string(text, GLOBAL_SPACE), self.ll.pointer(0))
    }

    pub(super) fn assert(&self, message: &str, op: &OpData, values: &Table) {
        let (ll, place) = (self.ll, &self.function[op.loc]);
        let lanes = values[op.operands[0]].iter().copied();
        let holds = lanes.reduce(|all, lane| ll.op(Opcode::LLVMAnd, all, lane)).expect("a value has a lane");
        ll.when(ll.op_imm(Opcode::LLVMXor, holds, 1), None, || {
            let [message, file, function] =
                [message, &place.file, &place.function].map(|text| self.generic_string(text));
            let arguments = [message, file, ll.i32(place.line), function, ll.int(64).constant(1)];
            ll.call_external("__assertfail", ll.void(), &arguments);
            None
        });
    }

    pub(super) fn print(&mut self, op: &OpData, values: &Table) -> Result<(), String> {
        let (ll, function) = (self.ll, self.function);
        let program = [0, 1, 2].map(|axis| self.grid_register("ctaid", axis));
        for lane in 0..op.operands.first().map_or(1, |&first| function.shape(first).count() as u32) {
            let mut scalar =
                |value| (self.registers.lane(&values[value], function.ty(value), lane), function.elem(value));
            let scalars: Vec<_> = op.operands.iter().map(|&operand| scalar(operand)).collect();
            let line = Line::new(ll, program, &op.kind, &scalars).ok_or_else(|| self.unsupported(op))?;
            // `vprintf` reads each argument from the next address that is aligned for it.
            let buffer = ll.local(ll.int(64).array(line.arguments.len() as u32), 8);
            let mut offset = 0u32;
            for argument in line.arguments {
                let bytes = argument.ty().bits() / 8;
                offset = offset.next_multiple_of(bytes);
                ll.store(ll.offset(buffer, ll.i32(offset), 1), argument, bytes);
                offset += bytes;
            }
            ll.call_external("vprintf", ll.int(32), &[self.generic_string(&line.format), buffer]);
        }
        Ok(())
    }
}
