//! Loops. One over compile-time items is unrolled. A counted loop is a `For`, unless a `break` or `return` in it is
//! reached: then it is a `While` that also carries the index, the flags and the function's result.

use kernelc::ir::{BinaryOp, Block, CompareOp, LoopHints, OpKind, Type, Value, Values};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::{Binding, Flat, Object, State, Walker};
use crate::frontend::builder::{attributes, handles};
use crate::frontend::syntax::{Expression, LoopBody, Name, Place};

/// What decides whether a run-time loop goes on.
enum Head<'a, 'py> {
    /// The dialect's `range.at(index)` gives the target's value in each iteration.
    Counted {
        count: Value,
        range: Object<'py>,
        hints: LoopHints,
        target: &'a Expression,
    },
    Tested(&'a Expression),
}

/// A name that a loop assigns, with its value before the loop.
struct Carried<'py> {
    name: Name,
    before: Object<'py>,
    flat: Flat<'py>,
}

/// A loop's body, whose region is still open.
struct Iteration<'py> {
    carried: Vec<Carried<'py>>,
    /// The region's parameter, in a counted loop.
    index: Option<Value>,
    next: Values,
}

impl<'py> Walker<'_, 'py> {
    pub(super) fn for_statement(
        &mut self,
        place: Place,
        target: &Expression,
        iterable: &Expression,
        body: &LoopBody,
    ) -> PyResult<()> {
        let value = self.evaluate(iterable)?;
        self.locate(iterable.place);
        let range = self.dialect.call_method1("iterate", (value,))?;
        if let Ok(items) = range.cast::<PyTuple>() {
            return self.unroll(place, target, items, body);
        }
        let (count, hints) = (self.ir_values(&range.getattr("count")?)?[0], attributes(&range.getattr("hints")?)?);
        let mut names = Vec::new();
        target.bound_names(&mut names);
        for name in names {
            let reason = format!("the index of the loop on line {} has no value after that loop", place.line);
            self.state.names[name] = Binding::Invalid(reason.into());
        }
        self.repeat(place, &Head::Counted { count, range, hints, target }, body)
    }

    pub(super) fn while_statement(&mut self, place: Place, test: &Expression, body: &LoopBody) -> PyResult<()> {
        // A loop that is never entered is not compiled. The region is dropped, and the test's effects with it.
        self.build().open(&[], false)?;
        let enters = self.test(test)?;
        self.build().close(&[])?;
        if self.decided(enters) == Some(false) {
            return self.test(test).map(drop);
        }
        self.repeat(place, &Head::Tested(test), body)
    }

    fn unroll(
        &mut self,
        place: Place,
        target: &Expression,
        items: &Bound<'py, PyTuple>,
        body: &LoopBody,
    ) -> PyResult<()> {
        let outer = self.carried.take();
        for item in items {
            let rests = self.rests.len();
            self.locate(place);
            if !self.guard()? {
                break;
            }
            self.bind(target, &item)?;
            self.statements(&body.statements)?;
            self.close_rests(rests)?;
            self.state.skipping = self.state.stopped;
        }
        self.carried = outer;
        (self.state.skipping, self.state.stopped) = (self.state.returned, self.state.returned);
        Ok(())
    }

    fn repeat(&mut self, place: Place, head: &Head<'_, 'py>, body: &LoopBody) -> PyResult<()> {
        let mut before = self.state.clone();
        let iteration = loop {
            if let Some(iteration) = self.try_iteration(place, head, body, &mut before)? {
                break iteration;
            }
        };
        let end = std::mem::replace(&mut self.state, before);
        let results = self.finish_loop(place, head, &iteration, end)?;
        for &name in &body.assigned {
            if let Binding::Unset = self.state.names[name] {
                let reason = format!("it is first assigned inside the loop on line {}", place.line);
                self.state.names[name] = Binding::Invalid(reason.into());
            }
        }
        self.bind_carried(&iteration.carried, &results)
    }

    /// Builds the body. If a carried name turns out to change its type, this drops the body and corrects `before`: a
    /// constant becomes a run-time value, and anything else cannot be carried. Each name is corrected at most twice.
    fn try_iteration(
        &mut self,
        place: Place,
        head: &Head<'_, 'py>,
        body: &LoopBody,
        before: &mut State<'py>,
    ) -> PyResult<Option<Iteration<'py>>> {
        self.state = before.clone();
        let mut carried = Vec::new();
        for &name in &body.assigned {
            if let Binding::Bound(value) = &before.names[name] {
                carried.push(Carried { name, before: value.clone(), flat: self.flatten(value)? });
            }
        }
        let count = if let Head::Counted { count, .. } = head { Some(*count) } else { None };
        let operands: Values = count.into_iter().chain(initial_values(&carried)).collect();
        self.locate(place);
        let types = self.build().ir.types(&operands);
        let params = self.build().open(&types, true)?;
        let index = count.map(|_| params[0]);
        self.bind_carried(&carried, &params[usize::from(index.is_some())..])?;
        if let Head::Counted { range, target, .. } = head {
            self.bind(target, &range.call_method1("at", (handles(&params)[0],))?)?;
        }

        let outer = self.carried.replace(carried.iter().map(|carried| carried.name).collect());
        let rests = self.rests.len();
        self.statements(&body.statements)?;
        self.leave_iteration();
        self.close_rests(rests)?;
        self.carried = outer;

        self.locate(place);
        let (mut next, mut settled) = (Values::new(), true);
        for carried in &carried {
            match self.next_values(place, carried)? {
                Ok(values) => next.extend(values),
                Err(corrected) => (before.names[carried.name], settled) = (corrected, false),
            }
        }
        if !settled {
            self.build().close(&[])?;
        }
        Ok(settled.then_some(Iteration { carried, index, next }))
    }

    /// What the body yields for a name, or else what the name must be bound to before the loop.
    fn next_values(&self, place: Place, carried: &Carried<'py>) -> PyResult<Result<Values, Binding<'py>>> {
        let after = match &self.state.names[carried.name] {
            Binding::Bound(after) => after,
            Binding::Unset => return Ok(Ok(carried.flat.values.clone())),
            invalid @ Binding::Invalid(_) => return Ok(Err(invalid.clone())),
        };
        Ok(match self.unify(&carried.before, after)? {
            (before, after, true) if before.values.len() == carried.flat.values.len() => Ok(after.values),
            (before, _, true) => Err(Binding::Bound(self.rebuild(&before.layout, &before.values)?)),
            (before, after, false) => {
                let (line, before, after) = (place.line, before.layout, after.layout);
                let reason =
                    format!("it is {before} before the loop on line {line}, but {after} at the end of its body");
                Err(Binding::Invalid(reason.into()))
            }
        })
    }

    /// Closes the body and builds the loop. Returns the carried values after it, and records a `return` in it.
    fn finish_loop(
        &mut self,
        place: Place,
        head: &Head<'_, 'py>,
        iteration: &Iteration<'py>,
        end: State<'py>,
    ) -> PyResult<Values> {
        let stops = self.decided(end.stopped) != Some(false);
        let mut initial: Values = initial_values(&iteration.carried).collect();
        if let (Head::Counted { count, hints, .. }, false) = (head, stops) {
            let mut builder = self.build();
            let (region, types) = (builder.close(&iteration.next)?, builder.ir.types(&initial));
            initial.insert(0, *count);
            return Ok(builder.ir.emit(OpKind::For(*hints), &initial, &types, &[region]));
        }

        let result = end.result.as_ref().map(|result| self.flatten(result)).transpose()?;
        let mut exits = Values::new();
        exits.extend(stops.then_some(end.stopped));
        exits.extend(result.iter().flat_map(|result| std::iter::once(end.returned).chain(result.values.clone())));
        let (body, carried) = {
            let mut builder = self.build();
            let stepped = iteration.index.map(|index| builder.ir.binary_imm(BinaryOp::Add, index, 1));
            let exit_types = builder.ir.types(&exits);
            for &ty in &exit_types {
                builder.ir.region_param(ty);
            }
            let next: Values = stepped.into_iter().chain(iteration.next.iter().chain(&exits).copied()).collect();
            let body = builder.close(&next)?;
            let first = usize::from(stepped.is_some());
            let carried = first..first + initial.len();
            if let Some(index) = iteration.index {
                let ty = builder.ir.ty(index);
                initial.insert(0, builder.ir.bits(ty, 0));
            }
            initial.extend(exit_types.iter().map(|&ty| builder.ir.bits(ty, 0)));
            (body, carried)
        };
        let types = self.build().ir.types(&initial);
        let (test, endless) = self.test_region(head, &iteration.carried, &types, stops.then_some(carried.end))?;
        self.locate(place);
        let results = self.build().ir.emit(OpKind::While, &initial, &types, &[test, body]);

        if let Some(result) = result {
            let only_returns = endless && end.stopped == end.returned;
            let returned = if only_returns { self.flag(true) } else { results[carried.end + 1] };
            self.state.result = Some(self.rebuild(&result.layout, &results[carried.end + 2..])?);
            (self.state.skipping, self.state.stopped, self.state.returned) = (returned, returned, returned);
        }
        Ok(results[carried].into())
    }

    /// The first region of a `While`, and whether the loop's own test is always true. `stopped` is the position of
    /// that flag among the parameters.
    fn test_region(
        &mut self,
        head: &Head<'_, 'py>,
        carried: &[Carried<'py>],
        types: &[Type],
        stopped: Option<usize>,
    ) -> PyResult<(Block, bool)> {
        let params = self.build().open(types, true)?;
        let running = stopped.map(|position| self.build().ir.not(params[position]));
        let (proceeds, endless) = match (head, running) {
            (Head::Counted { count, .. }, _) => {
                let ir = &mut self.build().ir;
                let remains = ir.compare(CompareOp::LtU, params[0], *count);
                (running.map_or(remains, |running| ir.and(running, remains)), false)
            }
            (Head::Tested(test), None) => {
                self.bind_carried(carried, &params)?;
                (self.test(test)?, false)
            }
            // The test may have effects, so it must not run after a `break`.
            (Head::Tested(test), Some(running)) => {
                self.bind_carried(carried, &params)?;
                self.build().open(&[], false)?;
                let holds = self.test(test)?;
                let (never, endless) = (self.flag(false), self.decided(holds) == Some(true));
                let mut builder = self.build();
                let tested = builder.close(&[holds])?;
                builder.open(&[], false)?;
                let arms = [tested, builder.close(&[never])?];
                let ty = builder.ir.ty(never);
                (builder.ir.emit(OpKind::If, &[running], &[ty], &arms)[0], endless)
            }
        };
        Ok((self.build().close(&[proceeds])?, endless))
    }

    fn bind_carried(&mut self, carried: &[Carried<'py>], mut values: &[Value]) -> PyResult<()> {
        for Carried { name, flat, .. } in carried {
            let (own, rest) = values.split_at(flat.values.len());
            self.state.names[*name] = Binding::Bound(self.rebuild(&flat.layout, own)?);
            values = rest;
        }
        Ok(())
    }
}

fn initial_values<'a>(carried: &'a [Carried<'_>]) -> impl Iterator<Item = Value> + 'a {
    carried.iter().flat_map(|carried| carried.flat.values.iter().copied())
}
