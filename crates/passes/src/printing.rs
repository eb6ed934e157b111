//! Makes each element's coordinates operands of `Print`, because the lowered stages no longer know them.

use kernelc_ir::{Function, OpKind, Values, rewrite_ops};

pub fn print_coordinates(f: Function) -> Function {
    if !f.ops_within(f.body).into_iter().any(|op| matches!(f[op].kind, OpKind::Print { .. })) {
        return f;
    }
    rewrite_ops(&f, |b, op, operands| {
        let OpKind::Print { ref prefix, hex, signed, coordinates: 0 } = f[op].kind else { return None };
        let shape = b.shape(*operands.first()?);
        let mut all = Values::new();
        for axis in 0..shape.rank() {
            let line = b.iota_along(shape, axis);
            all.push(b.broadcast(line, shape));
        }
        all.extend_from_slice(operands);
        Some(b.emit(
            OpKind::Print { prefix: prefix.clone(), hex, signed, coordinates: shape.rank() as u8 },
            &all,
            &[],
            &[],
        ))
    })
}
