//! Loops, branches, and reductions by a closure. Each closure is called at most once, as the kernel is built.

use kernelc_ir::{Block, LoopHints, OpKind, Shape, Type, Value};

use super::{Builder, Draft, Item, Operand, Tile, narrow};

mod sealed {
    use super::{Builder, Value};

    pub trait Tiles<'k> {
        fn flatten(self, values: &mut Vec<Value>);
        /// After a mistake the values run out.
        fn rebuild(builder: Builder<'k>, values: &mut dyn Iterator<Item = Value>) -> Self;
    }
}

/// What a loop carries or a branch gives: a tile, or a tuple or array of such, or `()`. Other crates cannot implement
/// it.
pub trait Tiles<'k>: sealed::Tiles<'k> {}

impl<'k, S: sealed::Tiles<'k>> Tiles<'k> for S {}

impl<'k, T: Item> sealed::Tiles<'k> for Tile<'k, T> {
    fn flatten(self, values: &mut Vec<Value>) {
        values.push(self.value);
    }

    fn rebuild(builder: Builder<'k>, values: &mut dyn Iterator<Item = Value>) -> Self {
        builder.tile(values.next())
    }
}

impl<'k, S: Tiles<'k>, const N: usize> sealed::Tiles<'k> for [S; N] {
    fn flatten(self, values: &mut Vec<Value>) {
        self.into_iter().for_each(|member| member.flatten(values));
    }

    fn rebuild(builder: Builder<'k>, values: &mut dyn Iterator<Item = Value>) -> Self {
        std::array::from_fn(|_| S::rebuild(builder, values))
    }
}

macro_rules! tuples {
    ($($first:ident $($rest:ident)*)?) => {
        #[allow(non_snake_case, unused_variables, clippy::unused_unit)]
        impl<'k, $($first: Tiles<'k>, $($rest: Tiles<'k>),*)?> sealed::Tiles<'k> for ($($first, $($rest),*)?) {
            fn flatten(self, values: &mut Vec<Value>) {
                let ($($first, $($rest),*)?) = self;
                $($first.flatten(values); $($rest.flatten(values);)*)?
            }

            fn rebuild(builder: Builder<'k>, values: &mut dyn Iterator<Item = Value>) -> Self {
                ($($first::rebuild(builder, values), $($rest::rebuild(builder, values)),*)?)
            }
        }
        $(tuples!($($rest)*);)?
    };
}
tuples!(A B C D E F G H);

fn flatten<'k>(tiles: impl Tiles<'k>) -> Vec<Value> {
    let mut values = Vec::new();
    tiles.flatten(&mut values);
    values
}

impl<'k> Builder<'k> {
    /// Runs `body` for `start`, `start + step`, … short of `stop`, as Python's `range` counts. The body takes the index
    /// and the carried tiles, and gives the next ones in the same shapes. The result is the last.
    ///
    /// On a GPU, the loads of [`Options::stages`](crate::Options::stages) iterations are in flight at once.
    #[track_caller]
    pub fn for_range<S: Tiles<'k>>(
        self,
        start: impl Operand<'k, i32>,
        stop: impl Operand<'k, i32>,
        step: impl Operand<'k, i32>,
        initial: S,
        body: impl FnOnce(Tile<'k, i32>, S) -> S,
    ) -> S {
        let (start, stop, step) = (start.into_tile(self), stop.into_tile(self), step.into_tile(self));
        let count: Tile<i32> = self.make(|draft| {
            let bounds = flatten((start, stop, step));
            draft.in_scope(&bounds)?;
            match bounds.iter().all(|&bound| draft.ir.ty(bound).is_scalar()) {
                true => Ok(draft.ir.trip_count(start.value, stop.value, step.value, true)),
                false => Err("a loop's bounds and step must be scalars".into()),
            }
        });
        let operands = flatten((count, initial));
        let iteration = |(index, carried): (Tile<'k, i32>, S)| body(start + index * step, carried);
        let region = self.region(true, |draft| draft.ir.types(&operands).to_vec(), iteration);
        self.finish(OpKind::For(LoopHints::default()), &operands, &[region], |draft, _| {
            draft.ir.types(&operands[1..]).to_vec()
        })
    }

    /// Applies `body` to the carried tiles while `condition`, a scalar, is true of them.
    #[track_caller]
    pub fn while_loop<S: Tiles<'k>>(
        self,
        initial: S,
        condition: impl FnOnce(S) -> Tile<'k, bool>,
        body: impl FnOnce(S) -> S,
    ) -> S {
        let operands = flatten(initial);
        let types = |draft: &Draft| draft.ir.types(&operands).to_vec();
        let regions = [self.region(true, types, condition), self.region(true, types, body)];
        self.finish(OpKind::While, &operands, &regions, |draft, _| types(draft))
    }

    /// Runs one of the closures, by a scalar condition. Both must give the same shapes.
    #[track_caller]
    pub fn if_else<S: Tiles<'k>>(
        self,
        condition: Tile<'k, bool>,
        if_true: impl FnOnce() -> S,
        if_false: impl FnOnce() -> S,
    ) -> S {
        let regions = [self.region(false, |_| vec![], |()| if_true()), self.region(false, |_| vec![], |()| if_false())];
        self.finish(OpKind::If, &[condition.value], &regions, |draft, first| {
            draft.ir.types(&draft.ir[first].yields).to_vec()
        })
    }

    /// Runs `then` if a scalar condition is true.
    #[track_caller]
    pub fn when(self, condition: Tile<'k, bool>, then: impl FnOnce()) {
        self.if_else(condition, then, || ());
    }

    /// Reduces tiles of one shape along `axis`, which the results lack. `combine` takes and gives scalars, and must be
    /// associative and commutative.
    #[track_caller]
    pub fn reduce<S: Tiles<'k>>(self, tiles: S, axis: usize, combine: impl FnOnce(S, S) -> S) -> S {
        self.combine(OpKind::Reduce { axis: narrow(axis) }, tiles, |shape| shape.without(axis), combine)
    }

    /// The inclusive prefixes along `axis` of tiles of one shape. `combine` takes the earlier scalars first, and must be
    /// associative.
    #[track_caller]
    pub fn scan<S: Tiles<'k>>(self, tiles: S, axis: usize, combine: impl FnOnce(S, S) -> S) -> S {
        self.combine(OpKind::Scan { axis: narrow(axis), reverse: false }, tiles, |shape| shape, combine)
    }

    #[track_caller]
    fn combine<S: Tiles<'k>>(
        self,
        kind: OpKind,
        tiles: S,
        result_shape: impl Fn(Shape) -> Shape,
        combine: impl FnOnce(S, S) -> S,
    ) -> S {
        let operands = flatten(tiles);
        let scalars = |draft: &Draft| operands.repeat(2).iter().map(|&tile| draft.ir.elem(tile).into()).collect();
        let region = self.region(false, scalars, |(a, b)| combine(a, b));
        self.finish(kind, &operands, &[region], |draft, _| {
            draft.ir.types(&operands).iter().map(|ty| ty.with_shape(result_shape(ty.shape))).collect()
        })
    }

    #[track_caller]
    fn region<In: Tiles<'k>, Out: Tiles<'k>>(
        self,
        repeats: bool,
        params: impl FnOnce(&Draft) -> Vec<Type>,
        body: impl FnOnce(In) -> Out,
    ) -> Option<Block> {
        let params = self.attempt(|draft| Ok(draft.ir.open_region(&params(draft), repeats)))?;
        let yields = flatten(body(In::rebuild(self, &mut params.into_iter())));
        self.attempt(|draft| draft.in_scope(&yields).map(|()| draft.ir.close_region(&yields)))
    }

    /// An op with regions. `results` is given the first of them.
    #[track_caller]
    fn finish<S: Tiles<'k>>(
        self,
        kind: OpKind,
        operands: &[Value],
        regions: &[Option<Block>],
        results: impl FnOnce(&Draft, Block) -> Vec<Type>,
    ) -> S {
        let values = self.attempt(|draft| {
            // A region is missing only after a mistake.
            let regions: Vec<Block> = regions.iter().flatten().copied().collect();
            draft.emit(kind, operands, &results(draft, regions[0]), &regions)
        });
        S::rebuild(self, &mut values.into_iter().flatten())
    }
}
