//! Makes a failing case smaller, by edits that keep it well defined.

use kernelc_ir::{
    Access, BinaryOp, Block, Builder, CastOp, CompareOp, Function, Op, OpKind, Scalar, Type, Value, Values,
};
use rustc_hash::FxHashMap;

use crate::case::{Case, Launch};
use crate::generate::{NOISE_ELEMENTS, Role};

#[derive(Clone, Copy)]
enum Edit {
    Nothing,
    /// Drops the op, and loads noise for any results that it had.
    Remove(Op),
    /// Uses this operand for the result.
    Bypass(Op, usize),
    /// Runs this region once, in place of the branch or loop.
    Inline(Op, usize),
}

pub fn shrink(mut case: Case, mut fails: impl FnMut(&Case) -> bool) -> Case {
    loop {
        let before = case.to_string();
        let mut remaining = usize::MAX;
        // Going backwards, an edit that works leaves the earlier ops, and so their edits, where they were.
        while let Some(index) = edits(&case.function).len().min(remaining).checked_sub(1) {
            let smaller = apply(&case, edits(&case.function)[index]);
            if fails(&smaller) {
                case = smaller;
            }
            remaining = index;
        }
        for simplify in SIMPLER_LAUNCHES {
            let mut smaller = case.clone();
            simplify(&mut smaller.launch);
            if smaller.launch != case.launch && fails(&smaller) {
                case = smaller;
            }
        }
        if case.to_string() == before {
            return case;
        }
    }
}

const SIMPLER_LAUNCHES: [fn(&mut Launch); 3] =
    [|launch| launch.grid = [1; 3], |launch| launch.stages = 1, |launch| launch.warps = launch.warps.div_ceil(2)];

/// Those that remove the most come last, to be tried first.
fn edits(function: &Function) -> Vec<Edit> {
    let (mut edits, mut outputs) = (Vec::new(), Vec::new());
    let ops = function.ops_within(function.body);
    let line = |op: Op| function[function[op].loc].line;
    let reloaded = |op: Op| {
        ops.iter().any(|&load| {
            line(load) == line(op) && matches!(function[load].kind, OpKind::Load(_) | OpKind::BlockLoad { .. })
        })
    };
    for &op in &ops {
        let data = &function[op];
        match (Role::of(function, op), &data.kind) {
            (Role::Data, OpKind::If) => edits.extend([Edit::Inline(op, 0), Edit::Inline(op, 1), Edit::Remove(op)]),
            (Role::Data, OpKind::For(_)) => edits.extend([Edit::Inline(op, 0), Edit::Remove(op)]),
            (Role::Data, OpKind::While) => edits.extend([Edit::Inline(op, 1), Edit::Remove(op)]),
            (Role::Data, _) => {
                let alike = |&index: &usize| [function.ty(data.operands[index])] == *function.types(&data.results);
                edits.extend((0..data.operands.len()).filter(alike).map(|index| Edit::Bypass(op, index)));
                edits.push(Edit::Remove(op));
            }
            (Role::Output, _) => outputs.push(Edit::Remove(op)),
            (Role::Support, OpKind::Store(_) | OpKind::Barrier | OpKind::Assume) if !reloaded(op) => {
                edits.push(Edit::Remove(op));
            }
            (Role::Support, _) => {}
        }
    }
    edits.extend(outputs);
    edits
}

fn apply(case: &Case, edit: Edit) -> Case {
    let mut edited = copy(&case.function, edit, |_| true);
    kernelc_passes::eliminate_dead_code(&mut edited);
    let uses = edited.use_counts();
    let kept = |index: usize| index == 0 || uses[edited.param_values()[index]] > 0;
    let arguments = case.arguments.iter().enumerate().filter(|&(index, _)| kept(index)).map(|(_, &argument)| argument);
    Case { function: copy(&edited, Edit::Nothing, kept), launch: case.launch.clone(), arguments: arguments.collect() }
}

fn copy(source: &Function, edit: Edit, keeps_param: impl Fn(usize) -> bool) -> Function {
    let mut copier = Copier { source, edit, b: Builder::new(&source.name, source.stage), copies: FxHashMap::default() };
    for (index, (param, &value)) in source.params.iter().zip(source.param_values()).enumerate() {
        if keeps_param(index) {
            copier.copies.insert(value, copier.b.param(param.clone(), source.elem(value)));
        }
    }
    copier.block(source.body, &[]);
    copier.b.finish()
}

/// Unlike the compiler's own rewriter it folds nothing, since folding may be what is at fault.
struct Copier<'f> {
    source: &'f Function,
    edit: Edit,
    b: Builder,
    copies: FxHashMap<Value, Value>,
}

impl Copier<'_> {
    fn all(&self, values: &[Value]) -> Values {
        values.iter().map(|value| self.copies[value]).collect()
    }

    fn block(&mut self, block: Block, arguments: &[Value]) -> Values {
        let data = &self.source[block];
        self.copies.extend(data.params.iter().copied().zip(arguments.iter().copied()));
        for &op in &data.ops {
            let results = self.op(op);
            self.copies.extend(self.source[op].results.iter().copied().zip(results));
        }
        self.all(&data.yields)
    }

    fn op(&mut self, op: Op) -> Values {
        let (source, data) = (self.source, &self.source[op]);
        let (mut operands, types) = (self.all(&data.operands), source.types(&data.results));
        let loc = self.b.intern(source[data.loc].clone());
        self.b.set_loc(kernelc_ir::Loc::UNKNOWN);
        match self.edit {
            Edit::Remove(edited) if edited == op => types.iter().map(|&ty| self.noise(ty)).collect(),
            Edit::Bypass(edited, index) if edited == op => operands[index..=index].into(),
            Edit::Inline(edited, index) if edited == op => {
                if let OpKind::For(_) = data.kind {
                    operands[0] = self.b.int(source.ty(data.operands[0]), 0);
                }
                self.block(data.regions[index], &operands)
            }
            _ => {
                let mut regions = Vec::new();
                for &region in &data.regions {
                    let params = self.b.open_region(&source.types(&source[region].params), false);
                    let yields = self.block(region, &params);
                    regions.push(self.b.close_region(&yields));
                }
                self.b.set_loc(loc);
                self.b.verbatim(data.kind.clone(), &operands, &types, &regions)
            }
        }
    }

    /// Elements of -1, 0 and 1 from the first argument, which suit any use. Pointers stay at its start.
    fn noise(&mut self, ty: Type) -> Value {
        let b = &mut self.b;
        let base = b.param_values()[0];
        let base = b.splat(base, ty.shape);
        if ty.elem.is_ptr() {
            return base;
        }
        let positions = b.iota(ty.shape.count() as u32);
        let positions = b.binary_imm(BinaryOp::RemU, positions, NOISE_ELEMENTS.into());
        let positions = b.reshape(positions, ty.shape);
        let (pointers, mask) = (b.ptr_add(base, positions, 1), b.int(ty.with_elem(Scalar::Bool), 1));
        let zeros = b.int(ty.with_elem(Scalar::I8), 0);
        let bytes = b.op(OpKind::Load(Access::default()), &[pointers, mask, zeros], ty.with_elem(Scalar::I8));
        match ty.elem {
            Scalar::Bool => b.compare(CompareOp::Ne, bytes, zeros),
            elem if elem.is_float() => b.cast(CastOp::SignedToFloat, bytes, elem),
            elem => b.resize(bytes, elem, true),
        }
    }
}
