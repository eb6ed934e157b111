//! libdevice's functions that the C library has too, called for each lane.

use kernelc_ir::{OpData, Scalar};

use super::Cpu;
use crate::llvm::{Place, Val};

/// Double-precision names, by signature: `f` is the function's float type, `i` an i32, `l` an i64, and the result last.
const FUNCTIONS: [(&str, &str); 6] = [
    (
        "ff",
        "acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp10 exp2 expm1 j0 j1 lgamma log log10 log1p log2 \
         logb round sin sinh tan tanh tgamma y0 y1",
    ),
    ("fff", "atan2 fdim fmod hypot nextafter pow remainder"),
    ("fif", "ldexp scalbn"),
    ("iff", "jn yn"),
    ("fi", "ilogb"),
    ("fl", "llrint llround"),
];

/// The parameters and then the result of the C function with this name.
fn signature(name: &str) -> Option<Vec<Scalar>> {
    let letters = |name: &str| FUNCTIONS.iter().find(|(_, names)| names.split(' ').any(|known| known == name));
    let (float, (letters, _)) = match letters(name) {
        Some(entry) => (Scalar::F64, entry),
        None => (Scalar::F32, letters(name.strip_suffix('f')?)?),
    };
    let scalar = |letter| match letter {
        'f' => float,
        'i' => Scalar::I32,
        _ => Scalar::I64,
    };
    Some(letters.chars().map(scalar).collect())
}

impl Cpu<'_> {
    pub(super) fn call_libm(&self, name: &str, op: &OpData, operands: &[Val]) -> Result<Val, String> {
        let (ll, symbol) = (self.ll, name.strip_prefix("__nv_").unwrap_or_default());
        let expected = signature(symbol).ok_or_else(|| format!("libdevice's `{name}` is not available on a CPU"))?;
        let given: Vec<Scalar> =
            op.operands.iter().chain(&op.results).map(|&value| self.function.elem(value)).collect();
        let result = self.ty(self.function.ty(op.results[0]));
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
