//! Takes pointers and indices that advance by uniform steps out of a loop's carried values.
//!
//! `p += step` becomes `p0 + index × step` where the steps do not change in the loop, and a tile's becomes
//! `p0 + offset` with one carried scalar where they do. An address is then a function of coordinates and scalars,
//! which the back ends recompute instead of storing. Both forms wrap exactly as the original does.

use kernelc_ir::{BinaryOp, Builder, Function, Op, OpKind, Rewrite, Rewriter, Scalar, Value, Values};

use crate::flow::Nesting;

pub(crate) fn close_inductions(f: &Function) -> Function {
    let mut pass = Inductions { rewriter: Rewriter::new(f), nesting: Nesting::of(f) };
    pass.rewrite_body();
    pass.rewriter.builder.finish()
}

struct Inductions<'f> {
    rewriter: Rewriter<'f>,
    nesting: Nesting,
}

/// A scalar that is added each iteration, and what it is multiplied by.
type Step = (Value, i64);

enum Carried {
    Unchanged,
    Closed(Vec<Step>),
    Offset(Vec<Step>),
    Other,
}

impl Inductions<'_> {
    fn classify(&self, op: Op, param: Value, mut next: Value) -> Option<Carried> {
        let f = self.rewriter.source;
        let mut steps = Vec::new();
        while next != param {
            let add = f.producer(next).filter(|_| self.nesting.is_inside(f, next, op))?;
            if let OpKind::Hint { .. } = add.kind {
                next = add.operands[0];
                continue;
            }
            let (lhs, rhs) = (*add.operands.first()?, *add.operands.get(1)?);
            let lhs_is_step = rhs == param || (f.uniform(rhs).is_none() && lhs != param);
            let (rest, step, factor) = match add.kind {
                OpKind::PtrAdd { scale } => (lhs, rhs, scale.into()),
                OpKind::Binary(BinaryOp::Add) if lhs_is_step => (rhs, lhs, 1),
                OpKind::Binary(BinaryOp::Add) => (lhs, rhs, 1),
                OpKind::Binary(BinaryOp::Sub) => (lhs, rhs, -1),
                _ => return None,
            };
            steps.push((f.uniform(step)?, factor));
            next = rest;
        }
        if steps.is_empty() {
            Some(Carried::Unchanged)
        } else if steps.iter().all(|&(step, _)| !self.nesting.is_inside(f, step, op)) {
            Some(Carried::Closed(steps))
        } else {
            (!f.ty(param).is_scalar()).then_some(Carried::Offset(steps))
        }
    }

    fn total(&mut self, steps: &[Step], ty: Scalar) -> Value {
        let zero = self.rewriter.builder.int(ty, 0);
        steps.iter().fold(zero, |sum, &(step, factor)| {
            let step = self.rewriter.get(step);
            let b = &mut self.rewriter.builder;
            let step = b.resize(step, ty, true);
            let scaled = b.binary_imm(BinaryOp::Mul, step, factor);
            b.add(sum, scaled)
        })
    }

    /// Each variable's value after `trips` iterations, given what the new loop carries.
    fn values_after(&mut self, plans: &[Carried], initial: &[Value], trips: Value, carried: &[Value]) -> Values {
        let mut carried = carried.iter().copied();
        let mut take = || carried.next().expect("one for each variable that is still carried");
        let value = |(plan, &start): (&Carried, &Value)| match plan {
            Carried::Unchanged => start,
            Carried::Other => take(),
            Carried::Offset(_) => advance(&mut self.rewriter.builder, start, take()),
            Carried::Closed(steps) => {
                let ty = offset_type(&self.rewriter.builder, start);
                let step = self.total(steps, ty);
                let b = &mut self.rewriter.builder;
                let trips = b.resize(trips, ty, false);
                let offset = b.mul(trips, step);
                advance(b, start, offset)
            }
        };
        plans.iter().zip(initial).map(value).collect()
    }
}

fn offset_type(f: &Function, value: Value) -> Scalar {
    if f.elem(value).is_ptr() { Scalar::I64 } else { f.elem(value) }
}

fn advance(b: &mut Builder, start: Value, offset: Value) -> Value {
    let offset = b.splat(offset, b.shape(start));
    if b.elem(start).is_ptr() { b.ptr_add(start, offset, 1) } else { b.add(start, offset) }
}

impl<'f> Rewrite<'f> for Inductions<'f> {
    fn rewriter(&mut self) -> &mut Rewriter<'f> {
        &mut self.rewriter
    }

    fn rewrite_op(&mut self, op: Op) -> Values {
        let f = self.rewriter.source;
        if !matches!(f[op].kind, OpKind::For(_)) {
            return self.copy_op(op);
        }
        let body = f[op].regions[0];
        let variables = f[body].params[1..].iter().zip(&f[body].yields);
        let plans: Vec<Carried> =
            variables.map(|(&param, &next)| self.classify(op, param, next).unwrap_or(Carried::Other)).collect();
        let sources = self.rewriter.get_all(&f[op].operands);
        let (count, initial) = (sources[0], &sources[1..]);

        let b = &mut self.rewriter.builder;
        let mut operands = Values::from_slice(&[count]);
        operands.extend(plans.iter().zip(initial).filter_map(|(plan, &start)| match plan {
            Carried::Other => Some(start),
            Carried::Offset(_) => Some(b.int(offset_type(b, start), 0)),
            _ => None,
        }));
        let types = b.types(&operands);
        let params = b.open_region(&types, true);
        let mut arguments = self.values_after(&plans, initial, params[0], &params[1..]);
        arguments.insert(0, params[0]);
        let old_yields = self.inline(body, &arguments);

        let mut yields = Values::new();
        for (plan, next) in plans.iter().zip(old_yields) {
            match plan {
                Carried::Other => yields.push(next),
                Carried::Offset(steps) => {
                    let step = self.total(steps, types[yields.len() + 1].elem);
                    yields.push(self.rewriter.builder.add(params[yields.len() + 1], step));
                }
                _ => {}
            }
        }
        let region = self.rewriter.builder.close_region(&yields);
        let results = self.rewriter.builder.emit(f[op].kind.clone(), &operands, &types[1..], &[region]);
        self.values_after(&plans, initial, count, &results)
    }
}
