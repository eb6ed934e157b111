//! The LLVM IR that a lowered module needs around it to run as a CPU kernel.
//!
//! MLIR's own lowering of an assertion ends the process, and its printing and strided copies call a shared library. So
//! a module that is to run calls functions of ours. It takes one more argument, the `jmp_buf` of its entry point.

use std::fmt::Write;

use kernelc_codegen::{Printed, printf_format};
use kernelc_ir::{Diagnostic, Function, Op, OpData, OpKind, Scalar};

use crate::emit::{Val, list, types_of};
use crate::export::Exporter;

/// The kernel's symbol in a module that is to run.
pub(crate) const PROGRAM: &str = "kernelc_program";

/// What the exporter keeps for a module that is to run.
pub(crate) struct Runtime {
    /// As the launch plan numbers them.
    assertions: Vec<Diagnostic>,
    /// The functions that print, in LLVM IR.
    printers: Vec<String>,
}

impl Runtime {
    pub fn new(f: &Function) -> Runtime {
        let assertion = |op: Op| {
            if let OpKind::Assert { message } = &f[op].kind { Some(f.diagnostic(f[op].loc, &**message)) } else { None }
        };
        Runtime { assertions: f.ops_within(f.body).into_iter().filter_map(assertion).collect(), printers: Vec::new() }
    }

    /// `program` with its entry point and all that it calls.
    pub fn link(&self, program: &str, f: &Function) -> String {
        let is_ours =
            |line: &&str| line.starts_with("declare") && (line.contains("@kernelc_") || line.contains("@memrefCopy"));
        let own: Vec<&str> = program.lines().filter(|line| !is_ours(line)).collect();
        [&own.join("\n"), &entry(f), &self.printers.concat(), include_str!("runtime.ll")].concat()
    }
}

impl<'c> Exporter<'c> {
    fn call_runtime(&self, name: &str, arguments: &[Val<'c>]) {
        self.imports.borrow_mut().insert(name.into(), format!("({}) -> ()", list(types_of(arguments))));
        self.effect("func.call", arguments, &[("callee", &format!("@{name}"))]);
    }

    pub fn running_assertion(&self, runtime: &Runtime, op: &OpData, message: &str, condition: Val<'c>) {
        let own = self.f.diagnostic(op.loc, message);
        let index = runtime.assertions.iter().position(|known| *known == own).expect("no pass adds an assertion");
        self.call_runtime("kernelc_assert", &[condition, self.launch.borrow()[6], self.constant(index + 1, "i32")]);
    }

    /// Prints one line. `operands` start with the element's coordinates.
    pub fn running_print(&self, runtime: &mut Runtime, op: &OpData, operands: &[Val<'c>]) {
        let elems: Vec<Scalar> = op.operands.iter().map(|&operand| self.f.elem(operand)).collect();
        let (format, printed) = printf_format(&op.kind, &elems).expect("narrow floats have been widened");
        let widened = |(((&value, &operand), &elem), printed)| {
            use kernelc_ir::CastOp::*;
            let (value, bits) = (self.address(operand, value), Scalar::int(Scalar::bits(elem)).unwrap_or(elem));
            match printed {
                Printed::Coordinate => value,
                Printed::Double => self.cast(Float, value, elem, Scalar::F64),
                Printed::Signed => self.cast(Sext, value, elem, Scalar::I64),
                Printed::Bits => self.cast(Zext, self.cast(Bitcast, value, elem, bits), bits, Scalar::I64),
            }
        };
        let values = operands.iter().zip(&op.operands).zip(&elems).zip(printed).map(widened);
        let arguments: Vec<Val> = self.launch.borrow()[3..6].iter().copied().chain(values).collect();

        let name = format!("kernelc_print{}", runtime.printers.len());
        let types = types_of(&arguments).into_iter().map(|ty| ty.replace("f64", "double"));
        let parameters = list(types.enumerate().map(|(index, ty)| format!("{ty} %a{index}")));
        let text: String = format.bytes().chain([0]).map(|byte| format!("\\{byte:02x}")).collect();
        runtime.printers.push(format!(
            "
@{name}_format = private constant [{} x i8] c\"{text}\"
define internal void @{name}({parameters}) {{
  call i32 (i32, ptr, ...) @dprintf(i32 1, ptr @{name}_format, {parameters})
  ret void
}}
",
            format.len() + 1
        ));
        self.call_runtime(&name, &arguments);
    }
}

/// The loop over programs. A `memref` is passed as two pointers, an offset, a length and a stride.
fn entry(function: &Function) -> String {
    let (mut loads, mut arguments) = (String::new(), String::new());
    for (index, &param) in function.param_values().iter().enumerate() {
        let (elem, value) = (function.elem(param), format!("%argument{index}"));
        let ty = match elem {
            Scalar::Ptr(_) => "ptr".into(),
            Scalar::F16 => "half".into(),
            Scalar::BF16 => "bfloat".into(),
            Scalar::F32 => "float".into(),
            Scalar::F64 => "double".into(),
            _ => format!("i{}", elem.bits()),
        };
        _ = writeln!(
            loads,
            "  %slot{index} = getelementptr i64, ptr %slots, i64 {index}\n  {value} = load {ty}, ptr %slot{index}"
        );
        _ = match elem {
            Scalar::Ptr(_) => write!(arguments, "ptr {value}, ptr {value}, i64 0, i64 {}, i64 1, ", i64::MAX),
            _ => write!(arguments, "{ty} {value}, "),
        };
    }
    for axis in 0..3 {
        _ = write!(
            loads,
            "  %place{axis} = getelementptr i32, ptr %grid, i64 {axis}
  %extent{axis} = load i32, ptr %place{axis}
  %wide{axis} = zext i32 %extent{axis} to i64
  %remainder{axis} = urem i64 %rest{axis}, %wide{axis}
  %index{axis} = trunc i64 %remainder{axis} to i32
  %rest{} = udiv i64 %rest{axis}, %wide{axis}
",
            axis + 1
        );
    }
    format!(
        "
define i32 @kernelc_entry(ptr %slots, ptr %grid, i64 %first, i64 %end, ptr %scratch) {{
start:
  %buffer = alloca [128 x i64], align 16
  %exit = ptrtoint ptr %buffer to i64
  %status = call i32 @_setjmp(ptr %buffer) returns_twice
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %done, label %test
test:
  %rest0 = phi i64 [%first, %start], [%next, %run]
  %more = icmp ult i64 %rest0, %end
  br i1 %more, label %run, label %done
run:
{loads}  call void @{PROGRAM}({arguments}i32 %extent0, i32 %extent1, i32 %extent2, i32 %index0, i32 %index1, i32 %index2, i64 %exit)
  %next = add i64 %rest0, 1
  br label %test
done:
  ret i32 %status
}}
"
    )
}
