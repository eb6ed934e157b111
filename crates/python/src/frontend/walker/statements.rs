//! Statements that run straight through, and the ways of leaving a scope.

use pyo3::exceptions::{PySyntaxError, PyValueError};
use pyo3::prelude::*;

use super::branches::Rest;
use super::{Binding, Flat, Object, Walker};
use crate::frontend::syntax::{Expression, ExpressionKind, Statement, StatementKind};

impl<'py> Walker<'_, 'py> {
    pub(super) fn function(&mut self) -> PyResult<Object<'py>> {
        self.locate(self.syntax.place);
        self.statements(&self.syntax.body)?;
        let none = self.py().None().into_bound(self.py());
        if self.decided(self.state.returned) != Some(true) {
            let mut results = self.state.result.iter().chain(self.rests.iter().filter_map(Rest::result));
            let result = match results.find(|result| !result.is_none()).cloned() {
                Some(model) => self.missing_result(&model)?,
                None => none.clone(),
            };
            self.leave_function(result);
        }
        self.close_rests(0)?;
        Ok(self.state.result.take().unwrap_or(none))
    }

    /// Zeros like `model`, for the paths that reach the function's end. Branches often cover every case that can occur
    /// without an `else`, so this is an assertion and not an error.
    fn missing_result(&mut self, model: &Object<'py>) -> PyResult<Object<'py>> {
        self.locate(self.syntax.place);
        self.guard()?;
        self.dialect.call_method0("missing_result")?;
        let Flat { layout, mut values } = self.flatten(model)?;
        for value in &mut values {
            let ir = &mut self.build().ir;
            *value = ir.bits(ir.ty(*value), 0);
        }
        self.rebuild(&layout, &values)
    }

    pub(super) fn statements(&mut self, statements: &[Statement]) -> PyResult<()> {
        for statement in statements {
            self.locate(statement.place);
            if !self.guard()? {
                break;
            }
            self.step()?;
            self.nested(statement.place, |walker| walker.statement(statement))?;
        }
        Ok(())
    }

    fn statement(&mut self, statement: &Statement) -> PyResult<()> {
        let place = statement.place;
        match &statement.kind {
            StatementKind::Evaluate(expression) => {
                let value = self.evaluate(expression)?;
                self.locate(place);
                self.dialect.call_method1("discard", (value,)).map(drop)
            }
            StatementKind::Assign { targets, annotation, value } => {
                let annotation = annotation.as_ref().map(|annotation| self.evaluate(annotation)).transpose()?;
                let value = self.evaluate(value)?;
                self.locate(place);
                let value = self.dialect.call_method1("assigned", (value, annotation))?;
                targets.iter().try_for_each(|target| self.bind(target, &value))
            }
            StatementKind::Update { target, operator, value } => {
                let operands = (self.evaluate(target)?, self.evaluate(value)?);
                self.locate(place);
                let value = operator.bind(self.py()).call1(operands)?;
                self.bind(target, &self.dialect.call_method1("assigned", (value,))?)
            }
            StatementKind::Assert { test, message } => {
                let test = self.evaluate(test)?;
                let message = message.as_ref().map(|message| self.evaluate(message)).transpose()?;
                self.locate(place);
                self.dialect.call_method1("assertion", (test, message)).map(drop)
            }
            StatementKind::If { test, body, otherwise } => self.if_statement(place, test, body, otherwise),
            StatementKind::For { target, iterable, body } => self.for_statement(place, target, iterable, body),
            StatementKind::While { test, body } => self.while_statement(place, test, body),
            StatementKind::Return(value) => {
                let value = value.as_ref().map(|value| self.evaluate(value)).transpose()?;
                self.locate(place);
                let result = self.dialect.call_method1("assigned", (value,))?;
                self.leave_function(result);
                Ok(())
            }
            StatementKind::Break => {
                self.state.stopped = self.flag(true);
                self.leave_iteration();
                Ok(())
            }
            StatementKind::Continue => {
                self.leave_iteration();
                Ok(())
            }
            StatementKind::Pass => Ok(()),
            StatementKind::Unsupported(construct) => self.unsupported(place, construct),
        }
    }

    pub(super) fn bind(&mut self, target: &Expression, value: &Object<'py>) -> PyResult<()> {
        match &target.kind {
            ExpressionKind::Name(name) => {
                self.state.names[*name] = Binding::Bound(value.clone());
                Ok(())
            }
            ExpressionKind::Sequence(targets) => {
                self.locate(target.place);
                let items: Vec<Object<'py>> = value.try_iter()?.take(targets.len() + 1).collect::<PyResult<_>>()?;
                if items.len() != targets.len() {
                    let (given, wanted) = (value.len()?, targets.len());
                    return Err(PyValueError::new_err(format!("cannot unpack {given} values into {wanted} names")));
                }
                targets.iter().zip(&items).try_for_each(|(target, item)| self.bind(target, item))
            }
            ExpressionKind::Starred(_) => self.unsupported(target.place, "a starred target"),
            _ => {
                self.locate(target.place);
                Err(PySyntaxError::new_err("values in a kernel are immutable: only a name can be assigned"))
            }
        }
    }

    /// Marks the rest of the iteration as skipped. Only what the loop carries matters from here on.
    pub(super) fn leave_iteration(&mut self) {
        self.state.skipping = self.flag(true);
        if let Some(carried) = &self.carried {
            for (name, binding) in self.state.names.iter_mut().enumerate() {
                if !carried.contains(&name) {
                    *binding = Binding::Unset;
                }
            }
        }
    }

    fn leave_function(&mut self, result: Object<'py>) {
        let always = self.flag(true);
        let state = &mut self.state;
        state.names.fill(Binding::Unset);
        (state.result, state.skipping, state.stopped, state.returned) = (Some(result), always, always, always);
    }
}
