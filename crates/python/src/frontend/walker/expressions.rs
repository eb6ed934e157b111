//! Expressions. Operators are Python's own, so run-time values overload them.

use pyo3::exceptions::{PyNameError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString, PyTuple};

use super::{Binding, Object, Walker};
use crate::frontend::syntax::{Clause, Expression, ExpressionKind, Name, Place};

static BREAKPOINT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

impl<'py> Walker<'_, 'py> {
    pub(super) fn evaluate(&mut self, expression: &Expression) -> PyResult<Object<'py>> {
        match &expression.kind {
            ExpressionKind::Constant(value) => Ok(value.bind(self.py()).clone()),
            ExpressionKind::Name(name) => self.read(expression.place, *name),
            kind => self.nested(expression.place, |walker| walker.compound(expression.place, kind)),
        }
    }

    fn read(&self, place: Place, name: Name) -> PyResult<Object<'py>> {
        let text = &self.syntax.names[name];
        match &self.state.names[name] {
            Binding::Bound(value) => Ok(value.clone()),
            Binding::Unset => self.lookup.call1((text,)).inspect_err(|_| self.locate(place)),
            Binding::Invalid(reason) => {
                self.locate(place);
                Err(PyNameError::new_err(format!("`{text}` cannot be used here: {reason}")))
            }
        }
    }

    fn compound(&mut self, place: Place, kind: &ExpressionKind) -> PyResult<Object<'py>> {
        let py = self.py();
        match kind {
            ExpressionKind::Attribute(object, name) => {
                let object = self.evaluate(object)?;
                self.locate(place);
                self.dialect.call_method1(intern!(py, "attribute"), (object, name))
            }
            ExpressionKind::Subscript(object, index) => {
                let operands = (self.evaluate(object)?, self.evaluate(index)?);
                self.locate(place);
                self.dialect.call_method1(intern!(py, "subscript"), operands)
            }
            ExpressionKind::Apply(function, operands) => {
                let operands = self.sequence(operands)?;
                self.locate(place);
                function.bind(py).call1(operands)
            }
            ExpressionKind::Not(operand) => {
                let operand = self.evaluate(operand)?;
                self.locate(place);
                self.dialect.call_method1("logical_not", (operand,))
            }
            ExpressionKind::Logical { is_and, operands } => {
                self.logical(place, *is_and, operands.len(), |walker, index| walker.evaluate(&operands[index]))
            }
            ExpressionKind::Compare(first, links) => self.compare(place, first, links),
            ExpressionKind::Conditional { test, if_true, if_false } => self.conditional(place, test, if_true, if_false),
            ExpressionKind::Call { callee, arguments, keywords } => self.call(place, callee, arguments, keywords),
            ExpressionKind::Sequence(items) => Ok(self.sequence(items)?.into_any()),
            ExpressionKind::Comprehension { element, clauses } => {
                let (outer, mut items) = (self.state.names.clone(), Vec::new());
                self.comprehend(element, clauses, &mut items)?;
                self.state.names = outer;
                Ok(PyTuple::new(py, items)?.into_any())
            }
            ExpressionKind::Unsupported(construct) => self.unsupported(place, construct),
            _ => self.unsupported(place, "a starred expression outside a call or a tuple"),
        }
    }

    fn sequence(&mut self, items: &[Expression]) -> PyResult<Bound<'py, PyTuple>> {
        let mut values = Vec::with_capacity(items.len());
        for item in items {
            match &item.kind {
                ExpressionKind::Starred(inner) => values.extend(self.unrolled(inner)?),
                _ => values.push(self.evaluate(item)?),
            }
        }
        PyTuple::new(self.py(), values)
    }

    /// The items of something that must be known at compile time.
    fn unrolled(&mut self, iterable: &Expression) -> PyResult<Vec<Object<'py>>> {
        let value = self.evaluate(iterable)?;
        self.locate(iterable.place);
        self.dialect.call_method1("unroll", (value,))?.extract()
    }

    fn call(
        &mut self,
        place: Place,
        callee: &Expression,
        arguments: &[Expression],
        keywords: &[(Option<Py<PyString>>, Expression)],
    ) -> PyResult<Object<'py>> {
        let (callee, arguments, named) = (self.evaluate(callee)?, self.sequence(arguments)?, PyDict::new(self.py()));
        for (name, value) in keywords {
            let Some(name) = name else { return self.unsupported(value.place, "`**` in a call") };
            named.set_item(name, self.evaluate(value)?)?;
        }
        self.locate(place);
        if callee.is(BREAKPOINT.import(self.py(), "builtins", "breakpoint")?) {
            return self.pause();
        }
        self.dialect.call_method1(intern!(self.py(), "call"), (callee, arguments, named))
    }

    /// `breakpoint()`, for which the dialect needs the local variables.
    fn pause(&self) -> PyResult<Object<'py>> {
        let variables = PyDict::new(self.py());
        for (name, binding) in self.syntax.names.iter().zip(&self.state.names) {
            if let Binding::Bound(value) = binding {
                variables.set_item(name, value)?;
            }
        }
        self.dialect.call_method1("pause", (variables,))
    }

    /// `and` or `or` of `count` operands. Compile-time operands short-circuit, and run-time ones combine elementwise.
    fn logical(
        &mut self,
        place: Place,
        is_and: bool,
        count: usize,
        mut operand: impl FnMut(&mut Self, usize) -> PyResult<Object<'py>>,
    ) -> PyResult<Object<'py>> {
        let mut combined = None;
        let mut last = self.py().None().into_bound(self.py());
        for index in 0..count {
            last = operand(self, index)?;
            self.locate(place);
            if !self.dialect.call_method1("is_run_time", (&last,))?.is_truthy()? {
                if last.is_truthy()? != is_and {
                    return Ok(last);
                }
            } else if let Some(earlier) = combined {
                combined = Some(self.dialect.call_method1("logical", (is_and, earlier, &last))?);
            } else {
                combined = Some(last.clone());
            }
        }
        Ok(combined.unwrap_or(last))
    }

    fn compare(
        &mut self,
        place: Place,
        first: &Expression,
        links: &[(Py<PyAny>, Expression)],
    ) -> PyResult<Object<'py>> {
        let mut left = self.evaluate(first)?;
        self.logical(place, true, links.len(), |walker, index| {
            let (operator, right) = &links[index];
            let right = walker.evaluate(right)?;
            walker.locate(place);
            operator.bind(walker.py()).call1((std::mem::replace(&mut left, right.clone()), right))
        })
    }

    fn comprehend(&mut self, element: &Expression, clauses: &[Clause], items: &mut Vec<Object<'py>>) -> PyResult<()> {
        let Some((clause, inner)) = clauses.split_first() else {
            items.push(self.evaluate(element)?);
            return Ok(());
        };
        'items: for item in self.unrolled(&clause.iterable)? {
            self.step()?;
            self.bind(&clause.target, &item)?;
            for filter in &clause.filters {
                let condition = self.test(filter)?;
                match self.decided(condition) {
                    Some(true) => {}
                    Some(false) => continue 'items,
                    None => return Err(PyTypeError::new_err("a comprehension's filter must be known at compile time")),
                }
            }
            self.nested(element.place, |walker| walker.comprehend(element, inner, items))?;
        }
        Ok(())
    }
}
