//! Loops and branches.

use kernelc_ir::{BinaryOp, CompareOp, LoopHints, OpKind, Scalar, Type, Value};

use super::access::Stream;
use super::pool::Datum;
use super::{Counter, Generator, MAX_DEPTH, Role};

impl Generator {
    /// A bound on a loop's trips.
    pub(super) fn trips(&mut self) -> u32 {
        match self.loops.is_empty() {
            true if self.bare => self.pick(&[2, 3, 4, 5, 7, 8, 11]),
            true => self.pick(&[0, 1, 2, 2, 3, 3, 4, 5, 7]),
            false => self.pick(&[0, 1, 2, 3]),
        }
    }

    /// An i32 count of at most `trips`.
    fn trip_count(&mut self, trips: u32) -> Value {
        let varying = match self.rng.u8(..14) {
            _ if self.bare => None,
            0..3 => Some(self.counter().value),
            3 => self.find(|ty| ty.is_scalar()).map(|datum| self.convert(datum, Scalar::I32).value),
            _ => None,
        };
        let most = self.given(Scalar::I32, trips.into());
        varying.map_or(most, |varying| {
            let fewer = match self.rng.bool() {
                true => self.binary_imm(BinaryOp::RemU, varying, i64::from(trips) + 1),
                // It grows with a program id, as the keys of causal attention do.
                false => self.binary(BinaryOp::MinU, varying, most),
            };
            if self.chance(40) { fewer } else { self.binary(BinaryOp::Sub, most, fewer) }
        })
    }

    /// Runs `fill` in a region that has been opened, then stores what it left unused.
    fn scoped<T>(&mut self, fill: impl FnOnce(&mut Generator) -> T) -> T {
        let since = self.pool.len();
        self.depth += 1;
        let result = fill(self);
        self.store_unused(since);
        self.depth -= 1;
        result
    }

    /// A `For` whose body gets the carried values and the streams' tiles, and gives the next carried values.
    pub(super) fn stream_loop(
        &mut self,
        trips: u32,
        initial: &[Value],
        streams: &[Stream],
        body: impl FnOnce(&mut Generator, &[Value], &[Datum]) -> Vec<Value>,
    ) -> Vec<Value> {
        let (count, wide) = (self.trip_count(trips), self.chance(10));
        let mut operands = vec![self.resize(count, if wide { Scalar::I64 } else { Scalar::I32 })];
        operands.extend(initial.iter().copied().chain(streams.iter().filter_map(|stream| stream.carried)));
        let types = self.b.types(&operands);
        let params = self.b.open_region(&types, true);
        let index = self.resize(params[0], Scalar::I32);
        let (carried, mut positions) = (&params[1..=initial.len()], params[1 + initial.len()..].iter().copied());
        let read = |stream: &Stream| self.read_stream(stream, index, stream.carried.and_then(|_| positions.next()));
        let (tiles, next): (Vec<Datum>, Vec<Option<Value>>) = streams.iter().map(read).unzip();
        self.loops.push(Counter { value: index, count: trips.max(1) });
        let mut yields = self.scoped(|g| body(g, carried, &tiles));
        self.loops.pop();
        yields.extend(next.into_iter().flatten());
        let region = self.b.close_region(&yields);
        let stages = self.chance(15).then(|| self.rng.u32(1..5));
        let hints = LoopHints { stages, unroll: self.chance(8).then(|| self.rng.u32(1..4)) };
        let results = self.b.verbatim(OpKind::For(hints), &operands, &types[1..], &[region]);
        self.mark_last(Role::Data);
        results[..initial.len()].to_vec()
    }

    fn carried(&mut self) -> Vec<Value> {
        (0..self.pick(&[0, 1, 1, 1, 2, 2, 3])).map(|_| self.any().value).collect()
    }

    /// A few statements, then a next value for each carried one.
    fn iteration(&mut self, carried: &[Value], tiles: &[Datum]) -> Vec<Value> {
        self.pool.extend(carried.iter().map(|&value| Datum::opaque(value)).chain(tiles.iter().copied()));
        self.used.extend(carried);
        let length = if self.matmuls { self.rng.usize(1..3) } else { self.rng.usize(..4) };
        self.statements(length);
        let next = |&value: &Value| {
            let ty = self.b.ty(value);
            let datum = if self.chance(70) { self.transform(Datum::opaque(value)) } else { self.operand(ty) };
            self.mark_data(datum.value);
            self.convert(datum, ty.elem).value
        };
        carried.iter().map(next).collect()
    }

    pub(super) fn counted_loop(&mut self) {
        if self.depth >= MAX_DEPTH {
            return;
        }
        if self.bare && !self.matmuls {
            return self.summing_loop();
        }
        let (trips, initial, mut streams) = (self.trips(), self.carried(), Vec::new());
        for _ in 0..self.rng.u8(..3) {
            let shape = self.rng.choice(&initial).map(|&value| self.b.shape(value)).unwrap_or_else(|| self.shape());
            if !shape.is_empty() {
                let (ty, contents, axis) =
                    (Type { elem: self.elem(), shape }, self.contents(), self.rng.usize(..shape.rank()));
                streams.push(self.open_stream(ty, contents, axis, trips));
            }
        }
        let results = self.stream_loop(trips, &initial, &streams, Generator::iteration);
        self.pool.extend(results.into_iter().map(Datum::opaque));
    }

    fn summing_loop(&mut self) {
        let (trips, shape) = (self.trips(), self.shape());
        let stream = |_| {
            let (ty, contents, axis) =
                (Type { elem: self.elem(), shape }, self.contents(), self.rng.usize(..shape.rank()));
            self.open_stream(ty, contents, axis, trips)
        };
        let streams: Vec<Stream> = (0..1 + trips % 2).map(stream).collect();
        let zeros = self.number(Type { elem: Scalar::I32, shape }, 0);
        let sums = self.stream_loop(trips, &[zeros], &streams, |g, carried, tiles| {
            let add = |sum, &tile: &Datum| {
                let (scaled, term) = (g.binary_imm(BinaryOp::Mul, sum, 3), g.convert(tile, Scalar::I32).value);
                g.binary(BinaryOp::Add, scaled, term)
            };
            vec![tiles.iter().fold(carried[0], add)]
        });
        self.pool.push(Datum::opaque(sums[0]));
    }

    pub(super) fn while_loop(&mut self) {
        if self.depth >= MAX_DEPTH {
            return;
        }
        let trips = self.trips();
        let (count, mut operands) = (self.trip_count(trips), vec![self.number(Scalar::I32, 0)]);
        operands.extend(self.carried());
        let types = self.b.types(&operands);

        let params = self.b.open_region(&types, true);
        let mut continues = self.compare(CompareOp::LtS, params[0], count);
        if let Some(&carried) = params.get(1).filter(|_| self.chance(40)) {
            let wanted = self.any_true(Datum::opaque(carried));
            continues = self.binary(BinaryOp::And, continues, wanted);
        }
        let test = self.b.close_region(&[continues]);

        let params = self.b.open_region(&types, true);
        self.loops.push(Counter { value: params[0], count: trips.max(1) });
        let mut yields = self.scoped(|g| g.iteration(&params[1..], &[]));
        self.loops.pop();
        yields.insert(0, self.binary_imm(BinaryOp::Add, params[0], 1));
        let body = self.b.close_region(&yields);
        let results = self.b.verbatim(OpKind::While, &operands, &types, &[test, body]);
        self.mark_last(Role::Data);
        self.pool.extend(results.into_iter().rev().map(Datum::opaque));
    }

    /// A scalar bool that depends on all of `datum`.
    fn any_true(&mut self, datum: Datum) -> Value {
        let mut flags = self.convert(datum, Scalar::Bool);
        while !self.b.ty(flags.value).is_scalar() {
            flags = self.combine(flags, OpKind::Reduce { axis: 0 })[0];
        }
        flags.value
    }

    pub(super) fn branch(&mut self) {
        if self.depth >= MAX_DEPTH {
            return;
        }
        let condition = if self.chance(30) {
            let datum = self.any();
            self.any_true(datum)
        } else {
            let (counter, op, limit) =
                (self.counter(), self.pick(&[CompareOp::Eq, CompareOp::Ne, CompareOp::LtS]), self.rng.i64(0..2));
            let limit = self.given(Scalar::I32, limit);
            self.compare(op, counter.value, limit)
        };
        let earlier = self.carried();
        let arms = [90, 50].map(|percent| {
            self.b.open_region(&[], false);
            let yields =
                if self.chance(percent) { self.scoped(|g| g.iteration(&earlier, &[])) } else { earlier.clone() };
            self.b.close_region(&yields)
        });
        let types = self.b.types(&earlier);
        let results = self.b.verbatim(OpKind::If, &[condition], &types, &arms);
        self.mark_last(Role::Data);
        self.pool.extend(results.into_iter().map(Datum::opaque));
    }
}
