//! Run-time branches, and early exits.
//!
//! The IR has no jumps. After `if c: return`, the other arm stays open and takes the rest of the enclosing scope. When
//! an exit is only possible, a flag records it, and the rest goes into a branch on that flag. No code is built twice.

use std::rc::Rc;

use kernelc::ir::{Block, OpKind, Value, Values};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use super::{Binding, Flat, Object, State, Walker};
use crate::frontend::syntax::{Expression, Place, Statement};

/// A closed arm, and the state at its end.
struct Arm<'py> {
    block: Block,
    state: State<'py>,
}

/// A branch whose other arm is open.
pub(super) struct Rest<'py> {
    place: Place,
    condition: Value,
    exited: Arm<'py>,
    exited_if_true: bool,
}

impl<'py> Rest<'py> {
    /// What the arm that exited returns.
    pub(super) fn result(&self) -> Option<&Object<'py>> {
        self.exited.state.result.as_ref()
    }
}

/// The distinct pairs of values that a branch's arms yield.
#[derive(Default)]
struct Yields(Vec<(Value, Value)>);

/// Where a value will be found after a branch.
#[derive(Clone, Copy)]
enum Joined {
    Outside(Value),
    Result(usize),
}

/// What a name will hold after a branch.
enum Plan<'py> {
    Keep(Binding<'py>),
    Rebuild(Object<'py>, Vec<Joined>),
}

impl Yields {
    fn join(&mut self, first: Value, second: Value) -> Joined {
        // A value that both arms can name was computed before them.
        if first == second {
            return Joined::Outside(first);
        }
        Joined::Result(self.0.iter().position(|&pair| pair == (first, second)).unwrap_or_else(|| {
            self.0.push((first, second));
            self.0.len() - 1
        }))
    }

    fn plan<'py>(&mut self, first: Flat<'py>, second: &[Value]) -> Plan<'py> {
        Plan::Rebuild(first.layout, first.values.iter().zip(second).map(|(&a, &b)| self.join(a, b)).collect())
    }
}

impl Joined {
    fn value(self, results: &[Value]) -> Value {
        match self {
            Joined::Outside(value) => value,
            Joined::Result(index) => results[index],
        }
    }
}

impl<'py> Walker<'_, 'py> {
    pub(super) fn test(&mut self, test: &Expression) -> PyResult<Value> {
        let value = self.evaluate(test)?;
        self.locate(test.place);
        self.condition(&value)
    }

    pub(super) fn if_statement(
        &mut self,
        place: Place,
        test: &Expression,
        body: &[Statement],
        otherwise: &[Statement],
    ) -> PyResult<()> {
        let condition = self.test(test)?;
        if let Some(taken) = self.decided(condition) {
            return self.statements(if taken { body } else { otherwise });
        }
        let before = self.state.clone();
        let (first, second) = (self.arm(&before, body)?, self.arm(&before, otherwise)?);
        let (exited, rest, exited_if_true) =
            match (self.decided(first.state.skipping), self.decided(second.state.skipping)) {
                (Some(true), Some(false)) => (first, second, true),
                (Some(false), Some(true)) => (second, first, false),
                _ => return self.merge(place, condition, first, second),
            };
        self.build().reopen(rest.block);
        self.state = rest.state;
        self.rests.push(Rest { place, condition, exited, exited_if_true });
        Ok(())
    }

    pub(super) fn conditional(
        &mut self,
        place: Place,
        test: &Expression,
        if_true: &Expression,
        if_false: &Expression,
    ) -> PyResult<Object<'py>> {
        let condition = self.test(test)?;
        if let Some(taken) = self.decided(condition) {
            return self.evaluate(if taken { if_true } else { if_false });
        }
        let mut arm = |expression| {
            self.build().open(&[], false)?;
            let value = self.evaluate(expression)?;
            PyResult::Ok((self.build().close(&[])?, value))
        };
        let ((first_block, first), (second_block, second)) = (arm(if_true)?, arm(if_false)?);
        self.locate(place);
        let (first, second, agree) = self.unify(&first, &second)?;
        if !agree {
            let (first, second) = (first.layout, second.layout);
            return Err(PyTypeError::new_err(format!("this expression is {first} if true but {second} if false")));
        }
        let mut yields = Yields::default();
        let joined: Vec<Joined> = first.values.iter().zip(&second.values).map(|(&a, &b)| yields.join(a, b)).collect();
        let results = self.emit_if(condition, [first_block, second_block], &yields)?;
        self.rebuild(&first.layout, &joined.iter().map(|joined| joined.value(&results)).collect::<Values>())
    }

    /// Prepares to run more statements, and says whether any path still reaches them.
    pub(super) fn guard(&mut self) -> PyResult<bool> {
        let condition = self.state.skipping;
        if let Some(skipping) = self.decided(condition) {
            return Ok(!skipping);
        }
        let (always, never) = (self.flag(true), self.flag(false));
        let mut state = self.state.clone();
        if state.returned == condition {
            state.names.fill(Binding::Unset);
        }
        for flag in [&mut state.skipping, &mut state.stopped, &mut state.returned] {
            if *flag == condition {
                *flag = always;
            }
        }
        let mut builder = self.build();
        let here = &builder.ir[builder.ir.loc()];
        let place = Place { line: here.line, column: here.column };
        builder.open(&[], false)?;
        let exited = Arm { block: builder.close(&[])?, state };
        builder.open(&[], false)?;
        self.rests.push(Rest { place, condition, exited, exited_if_true: true });
        let state = &mut self.state;
        (state.result, state.skipping, state.stopped, state.returned) = (None, never, never, never);
        Ok(true)
    }

    /// Ends a scope that began when there were `count` open rests.
    pub(super) fn close_rests(&mut self, count: usize) -> PyResult<()> {
        for Rest { place, condition, exited, exited_if_true } in self.rests.split_off(count).into_iter().rev() {
            let rest = Arm { block: self.build().close(&[])?, state: self.state.clone() };
            let (first, second) = if exited_if_true { (exited, rest) } else { (rest, exited) };
            self.merge(place, condition, first, second)?;
        }
        Ok(())
    }

    fn arm(&mut self, before: &State<'py>, statements: &[Statement]) -> PyResult<Arm<'py>> {
        self.state = before.clone();
        self.build().open(&[], false)?;
        let rests = self.rests.len();
        self.statements(statements)?;
        self.close_rests(rests)?;
        Ok(Arm { block: self.build().close(&[])?, state: self.state.clone() })
    }

    /// Builds the `If`, yielding whatever differs between the arms, and makes the state after it the current one.
    fn merge(&mut self, place: Place, condition: Value, first: Arm<'py>, second: Arm<'py>) -> PyResult<()> {
        self.locate(place);
        let (a, b) = (&first.state, &second.state);
        let exited = [a, b].map(|state| self.decided(state.skipping) == Some(true));
        let mut yields = Yields::default();
        let mut plans = Vec::with_capacity(a.names.len());
        for (a, b) in a.names.iter().zip(&b.names) {
            plans.push(self.merge_name(place, a, b, exited, &mut yields)?);
        }
        let result = self.merge_result(a.result.as_ref(), b.result.as_ref(), &mut yields)?;
        let flags = [(a.skipping, b.skipping), (a.stopped, b.stopped), (a.returned, b.returned)];
        let flags = flags.map(|(a, b)| self.merge_flag(condition, a, b, &mut yields));

        let results = self.emit_if(condition, [first.block, second.block], &yields)?;
        let names = plans.into_iter().map(|plan| self.carry_out(plan, &results)).collect::<PyResult<_>>()?;
        let result = if let Binding::Bound(result) = self.carry_out(result, &results)? { Some(result) } else { None };
        let [skipping, stopped, returned] = flags.map(|flag| flag.value(&results));
        self.state = State { names, result, skipping, stopped, returned };
        Ok(())
    }

    fn merge_name(
        &self,
        place: Place,
        first: &Binding<'py>,
        second: &Binding<'py>,
        exited: [bool; 2],
        yields: &mut Yields,
    ) -> PyResult<Plan<'py>> {
        let invalid = |reason: String| Plan::Keep(Binding::Invalid(Rc::from(reason)));
        let line = place.line;
        Ok(match (first, second) {
            (Binding::Bound(a), Binding::Bound(b)) if a.is(b) => Plan::Keep(first.clone()),
            (Binding::Bound(a), Binding::Bound(b)) => match self.unify(a, b)? {
                (a, b, true) => yields.plan(a, &b.values),
                (a, b, false) => {
                    let (a, b) = (a.layout, b.layout);
                    invalid(format!("it is {a} on one path through the branch on line {line}, but {b} on the other"))
                }
            },
            (Binding::Invalid(_), _) => Plan::Keep(first.clone()),
            (_, Binding::Invalid(_)) => Plan::Keep(second.clone()),
            (Binding::Unset, Binding::Unset) => Plan::Keep(Binding::Unset),
            (Binding::Bound(only), _) if exited[1] => self.merge_one_sided(only, true, yields)?,
            (_, Binding::Bound(only)) if exited[0] => self.merge_one_sided(only, false, yields)?,
            _ => invalid(format!("only one path through the branch on line {line} assigns it")),
        })
    }

    fn merge_result(
        &self,
        first: Option<&Object<'py>>,
        second: Option<&Object<'py>>,
        yields: &mut Yields,
    ) -> PyResult<Plan<'py>> {
        match (first, second) {
            (None, None) => Ok(Plan::Keep(Binding::Unset)),
            (Some(only), None) | (None, Some(only)) => self.merge_one_sided(only, first.is_some(), yields),
            (Some(a), Some(b)) => match self.unify(a, b)? {
                (a, b, true) => Ok(yields.plan(a, &b.values)),
                (a, b, false) => Err(PyTypeError::new_err(format!(
                    "the function returns {} on one path through this branch, but {} on the other",
                    a.layout, b.layout
                ))),
            },
        }
    }

    /// A value that matters only if its own arm ran. The other arm yields zeros in its place.
    fn merge_one_sided(&self, value: &Object<'py>, is_first: bool, yields: &mut Yields) -> PyResult<Plan<'py>> {
        let Flat { layout, values } = self.flatten(value)?;
        let ir = &mut self.build().ir;
        let join = |&value: &Value| {
            let other = if ir.in_scope(value) { value } else { ir.bits(ir.ty(value), 0) };
            if is_first { yields.join(value, other) } else { yields.join(other, value) }
        };
        Ok(Plan::Rebuild(layout, values.iter().map(join).collect()))
    }

    /// Flags that do not depend on the arms are computed outside them, which shows what they are.
    fn merge_flag(&self, condition: Value, first: Value, second: Value, yields: &mut Yields) -> Joined {
        let ir = &mut self.build().ir;
        match (ir.constant(first), ir.constant(second)) {
            (Some(0), Some(1)) => Joined::Outside(ir.not(condition)),
            _ if ir.in_scope(first) && ir.in_scope(second) => Joined::Outside(ir.select(condition, first, second)),
            _ => yields.join(first, second),
        }
    }

    fn emit_if(&self, condition: Value, arms: [Block; 2], yields: &Yields) -> PyResult<Values> {
        let (first, second): (Values, Values) = yields.0.iter().copied().unzip();
        let mut builder = self.build();
        let types = builder.ir.types(&first);
        for (arm, yields) in arms.into_iter().zip([first, second]) {
            builder.reopen(arm);
            builder.close(&yields)?;
        }
        Ok(builder.ir.emit(OpKind::If, &[condition], &types, &arms))
    }

    fn carry_out(&self, plan: Plan<'py>, results: &[Value]) -> PyResult<Binding<'py>> {
        match plan {
            Plan::Keep(binding) => Ok(binding),
            Plan::Rebuild(layout, parts) => {
                let values: Values = parts.iter().map(|part| part.value(results)).collect();
                self.rebuild(&layout, &values).map(Binding::Bound)
            }
        }
    }
}
