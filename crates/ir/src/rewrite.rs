//! Passes as copies: each op of a source function is rebuilt, or replaced, in a new one.

use cranelift_entity::SecondaryMap;

use crate::{Block, Builder, Function, Op, OpKind, Value, Values};

/// The state of a copy in progress.
pub struct Rewriter<'f> {
    pub source: &'f Function,
    pub builder: Builder,
    copies: SecondaryMap<Value, Option<Value>>,
}

impl<'f> Rewriter<'f> {
    pub fn new(source: &'f Function) -> Rewriter<'f> {
        let mut rewriter =
            Rewriter { source, builder: Builder::like(source, source.stage), copies: SecondaryMap::new() };
        let params = Values::from(rewriter.builder.param_values());
        rewriter.bind(source.param_values(), &params);
        rewriter
    }

    /// What a value of the source has become.
    pub fn get(&self, value: Value) -> Value {
        self.copies[value].expect("a value is copied before its uses")
    }

    pub fn get_all(&self, values: &[Value]) -> Values {
        values.iter().map(|&value| self.get(value)).collect()
    }

    /// What `values` stand for now, so that ops can be copied a second time and then [`restore`](Self::restore)d.
    pub fn save(&self, values: &[Value]) -> Vec<(Value, Option<Value>)> {
        values.iter().map(|&value| (value, self.copies[value])).collect()
    }

    pub fn restore(&mut self, saved: Vec<(Value, Option<Value>)>) {
        saved.into_iter().for_each(|(value, copy)| self.copies[value] = copy);
    }

    pub fn bind(&mut self, values: &[Value], copies: &[Value]) {
        debug_assert_eq!(values.len(), copies.len());
        for (&value, &copy) in values.iter().zip(copies) {
            self.copies[value] = Some(copy);
        }
    }
}

/// A pass that overrides [`rewrite_op`](Self::rewrite_op) for the ops that it changes.
pub trait Rewrite<'f> {
    fn rewriter(&mut self) -> &mut Rewriter<'f>;

    /// Builds what stands for `op`, and returns what stands for its results.
    fn rewrite_op(&mut self, op: Op) -> Values {
        self.copy_op(op)
    }

    /// Rebuilds `op` as it is, rewriting inside its regions. A branch or loop that is decided by a constant dissolves.
    fn copy_op(&mut self, op: Op) -> Values {
        let rewriter = self.rewriter();
        let source = rewriter.source;
        let data = &source[op];
        let operands = rewriter.get_all(&data.operands);
        match (&data.kind, operands.first().and_then(|&first| rewriter.builder.constant(first))) {
            (OpKind::If, Some(taken)) => return self.inline(data.regions[usize::from(taken == 0)], &[]),
            (OpKind::For(_), Some(0)) => return operands[1..].into(),
            (OpKind::For(_), Some(1)) => {
                let mut arguments = operands;
                arguments[0] = rewriter.builder.int(source.ty(data.operands[0]), 0);
                return self.inline(data.regions[0], &arguments);
            }
            _ => {}
        }
        let mut regions = Vec::new();
        for &region in &data.regions {
            let params =
                self.rewriter().builder.open_region(&source.types(&source[region].params), data.kind != OpKind::If);
            let yields = self.inline(region, &params);
            regions.push(self.rewriter().builder.close_region(&yields));
        }
        self.rewriter().builder.emit(data.kind.clone(), &operands, &source.types(&data.results), &regions)
    }

    /// Rewrites the ops of `block` at the current place, with these values for its parameters. Returns its yields.
    fn inline(&mut self, block: Block, arguments: &[Value]) -> Values {
        let source = self.rewriter().source;
        self.rewriter().bind(&source[block].params, arguments);
        self.copy_ops(&source[block].ops);
        self.rewriter().get_all(&source[block].yields)
    }

    /// Rewrites `ops` at the current place.
    fn copy_ops(&mut self, ops: &[Op]) {
        let source = self.rewriter().source;
        for &op in ops {
            self.rewriter().builder.set_loc(source[op].loc);
            let results = self.rewrite_op(op);
            self.rewriter().bind(&source[op].results, &results);
        }
    }

    /// Rewrites the whole body. The result is in the rewriter's builder.
    fn rewrite_body(&mut self) {
        let source = self.rewriter().source;
        let arguments = self.rewriter().get_all(source.param_values());
        self.inline(source.body, &arguments);
    }
}

impl<'f> Rewrite<'f> for Rewriter<'f> {
    fn rewriter(&mut self) -> &mut Rewriter<'f> {
        self
    }
}

/// Copies `source`, offering each op and its copied operands to `replace`, which builds a replacement or declines.
pub fn rewrite_ops(source: &Function, replace: impl FnMut(&mut Builder, Op, &[Value]) -> Option<Values>) -> Function {
    struct Replacing<'f, F>(Rewriter<'f>, F);

    impl<'f, F: FnMut(&mut Builder, Op, &[Value]) -> Option<Values>> Rewrite<'f> for Replacing<'f, F> {
        fn rewriter(&mut self) -> &mut Rewriter<'f> {
            &mut self.0
        }

        fn rewrite_op(&mut self, op: Op) -> Values {
            let operands = self.0.get_all(&self.0.source[op].operands);
            (self.1)(&mut self.0.builder, op, &operands).unwrap_or_else(|| self.copy_op(op))
        }
    }

    let mut pass = Replacing(Rewriter::new(source), replace);
    pass.rewrite_body();
    pass.0.builder.finish()
}
