//! libdevice's functions that the C library has too, called for each lane.

use kernelc_ir::{OpData, Scalar};

use super::Cpu;
use crate::llvm::Opcode::*;
use crate::llvm::{Int, Place, Ty, Val};
use crate::rounding::{Directed, Direction};

/// Double-precision names, by signature: `f` is the function's float type, `i` an i32 and the result last.
const FUNCTIONS: [(&str, &str); 4] = [
    ("ff", "acos acosh asin asinh atan atanh cbrt cosh erfc exp10 j0 j1 lgamma logb sinh tan tgamma y0 y1"),
    ("fff", "atan2 hypot nextafter remainder"),
    ("iff", "jn yn"),
    ("fi", "ilogb"),
];

/// The parameters and then the result of the C function with this name.
fn signature(name: &str) -> Option<Vec<Scalar>> {
    let letters = |name: &str| FUNCTIONS.iter().find(|(_, names)| names.split(' ').any(|known| known == name));
    let (float, (letters, _)) = match letters(name) {
        Some(entry) => (Scalar::F64, entry),
        None => (Scalar::F32, letters(name.strip_suffix('f')?)?),
    };
    Some(letters.chars().map(|letter| if letter == 'f' { float } else { Scalar::I32 }).collect())
}

impl Cpu<'_> {
    /// Changes the thread's rounding mode for one operation.
    fn directed(&self, Directed { operation, direction, unsigned }: Directed, operands: &[Val], result: Ty) -> Val {
        let ll = self.ll;
        let [down, up] = if self.target.is_x86() { [0x400, 0x800] } else { [0x80_0000, 0x40_0000] };
        let mode = match direction {
            Direction::Down => down,
            Direction::Up => up,
            Direction::TowardZero => down | up,
        };
        // LLVM knows nothing of the mode. Volatile accesses keep the operation between the two calls.
        let pinned = |value: Val| {
            let slot = ll.local(value.ty(), 8);
            ll.store(slot, value, 8).volatile(true);
            (slot, value.ty())
        };
        let reloaded = |(slot, ty)| ll.load(ty, slot, 8).volatile(true);
        let slots: Vec<_> = operands.iter().map(|&operand| pinned(operand)).collect();
        ll.call_external("fesetround", ll.int(32), &[ll.i32(mode)]);
        let operands: Vec<Val> = slots.into_iter().map(reloaded).collect();
        let x = operands[0];
        let value = pinned(match operation {
            "add" => ll.op(LLVMFAdd, x, operands[1]),
            "sub" => ll.op(LLVMFSub, x, operands[1]),
            "mul" => ll.op(LLVMFMul, x, operands[1]),
            "div" => ll.op(LLVMFDiv, x, operands[1]),
            "rcp" => ll.op(LLVMFDiv, result.float(1.0), x),
            "sqrt" => ll.apply("llvm.sqrt", &operands),
            "fma" => ll.apply("llvm.fma", &operands),
            _ if x.ty().elem() == ll.f64() => ll.cast(LLVMFPTrunc, x, result),
            // The usual sequences for an unsigned integer round to nearest only; those for a signed one are exact.
            _ if unsigned => {
                let wide = reloaded(pinned(ll.resize(x, 64, false)));
                let halved = ll.op(LLVMOr, ll.op_imm(LLVMLShr, wide, 1), ll.op_imm(LLVMAnd, wide, 1));
                let doubled = ll.op(LLVMFMul, ll.cast(LLVMSIToFP, halved, result), result.float(2.0));
                ll.select(ll.icmp_imm(Int::LLVMIntSLT, wide, 0), doubled, ll.cast(LLVMSIToFP, wide, result))
            }
            _ => ll.cast(LLVMSIToFP, x, result),
        });
        ll.call_external("fesetround", ll.int(32), &[ll.i32(0)]);
        reloaded(value)
    }

    pub(super) fn call_libm(&self, name: &str, op: &OpData, operands: &[Val]) -> Result<Val, String> {
        let (ll, symbol) = (self.ll, name.strip_prefix("__nv_").unwrap_or_default());
        let given: Vec<Scalar> =
            op.operands.iter().chain(&op.results).map(|&value| self.function.elem(value)).collect();
        let result = self.ty(self.function.ty(op.results[0]));
        if let Some(directed) = Directed::parse(name, &given[..operands.len()], given[operands.len()]) {
            return Ok(self.directed(directed, operands, result));
        }
        let expected = signature(symbol).ok_or_else(|| format!("libdevice's `{name}` is not available on a CPU"))?;
        let call = |arguments: &[Val]| {
            let call = ll.call_external(symbol, result.elem(), arguments);
            // LLVM must neither fold it with another library nor replace it by a function that this one may lack.
            ll.attribute(call, Place::Function, "nobuiltin", 0);
            Some(call)
        };
        (given == expected).then(|| self.lane_by_lane(operands, result, call)).flatten().ok_or_else(|| {
            let names: Vec<_> = given.iter().map(|elem| elem.name()).collect();
            let (result, arguments) = names.split_last().expect("the op has a result");
            format!("libdevice's `{name}` is not a function from ({}) to {result}", arguments.join(", "))
        })
    }
}
