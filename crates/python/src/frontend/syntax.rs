//! A function's body, read once from Python's `ast` objects.
//!
//! A construct that kernels lack becomes an `Unsupported` node, and is an error only if it is reached.

use std::collections::BTreeSet;
use std::sync::Arc;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::with_stack;

/// The deepest nesting of statements and expressions, in one function and across inlined calls.
pub(super) const MAX_DEPTH: usize = 400;

/// An index into [`Syntax::names`].
pub(super) type Name = usize;

/// A parsed `def`.
#[pyclass(frozen, module = "kernelc._native")]
pub struct Syntax {
    pub(super) file: Arc<str>,
    pub(super) function: Arc<str>,
    pub(super) place: Place,
    pub(super) names: Vec<String>,
    pub(super) body: Vec<Statement>,
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub line: u32,
    pub column: u32,
}

pub(super) struct Node<Kind> {
    pub kind: Kind,
    pub place: Place,
}

pub(super) type Statement = Node<StatementKind>;
pub(super) type Expression = Box<Node<ExpressionKind>>;

pub(super) enum StatementKind {
    Evaluate(Expression),
    Assign { targets: Vec<Expression>, annotation: Option<Expression>, value: Expression },
    Update { target: Expression, operator: Py<PyAny>, value: Expression },
    Assert { test: Expression, message: Option<Expression> },
    If { test: Expression, body: Vec<Statement>, otherwise: Vec<Statement> },
    For { target: Expression, iterable: Expression, body: LoopBody },
    While { test: Expression, body: LoopBody },
    Return(Option<Expression>),
    Break,
    Continue,
    Pass,
    Unsupported(String),
}

pub(super) struct LoopBody {
    pub statements: Vec<Statement>,
    /// The names that the text assigns, whether or not the assignments are reached.
    pub assigned: BTreeSet<Name>,
}

pub(super) enum ExpressionKind {
    Constant(Py<PyAny>),
    Name(Name),
    Attribute(Expression, Py<PyString>),
    Subscript(Expression, Expression),
    /// A call of a plain Python function: an operator, `slice`, or the formatting of an f-string.
    Apply(Py<PyAny>, Vec<Expression>),
    Not(Expression),
    Logical {
        is_and: bool,
        operands: Vec<Expression>,
    },
    Compare(Expression, Vec<(Py<PyAny>, Expression)>),
    Conditional {
        test: Expression,
        if_true: Expression,
        if_false: Expression,
    },
    /// A keyword without a name is `**mapping`.
    Call {
        callee: Expression,
        arguments: Vec<Expression>,
        keywords: Vec<(Option<Py<PyString>>, Expression)>,
    },
    /// A tuple or a list.
    Sequence(Vec<Expression>),
    Starred(Expression),
    Comprehension {
        element: Expression,
        clauses: Vec<Clause>,
    },
    Unsupported(String),
}

pub(super) struct Clause {
    pub target: Expression,
    pub iterable: Expression,
    pub filters: Vec<Expression>,
}

#[pymethods]
impl Syntax {
    /// `definition` was parsed from `source`, which starts at `first_line` of `file` and lost `indent` columns.
    /// `operators` maps the names of `ast` classes to the functions that compute them.
    #[new]
    fn new(
        definition: &Bound<'_, PyAny>,
        source: &str,
        file: &str,
        first_line: u32,
        indent: u32,
        operators: &Bound<'_, PyAny>,
    ) -> PyResult<Syntax> {
        let lines = source.split('\n').collect();
        let (names, assigned) = (Vec::new(), Vec::new());
        let mut reader = Reader { lines, first_line, indent, operators, names, assigned, depth: 0 };
        let body = with_stack(|| reader.statements(definition, "body"))?;
        let function = definition.getattr("name")?.extract::<&str>()?.into();
        Ok(Syntax { file: file.into(), function, place: reader.place(definition)?, names: reader.names, body })
    }
}

struct Reader<'a, 'py> {
    lines: Vec<&'a str>,
    first_line: u32,
    indent: u32,
    operators: &'a Bound<'py, PyAny>,
    names: Vec<String>,
    /// Every name that has been assigned so far, in the order of the text.
    assigned: Vec<Name>,
    depth: usize,
}

type Object<'py> = Bound<'py, PyAny>;

impl<'py> Reader<'_, 'py> {
    fn place(&self, node: &Object<'py>) -> PyResult<Place> {
        let row = node.getattr(intern!(node.py(), "lineno"))?.extract::<u32>()?.saturating_sub(1);
        let bytes: usize = node.getattr(intern!(node.py(), "col_offset"))?.extract()?;
        let before = self.lines.get(row as usize).and_then(|line| line.get(..bytes));
        let characters = before.map_or(bytes, |text| text.chars().count());
        Ok(Place { line: self.first_line.saturating_add(row), column: self.indent.saturating_add(characters as u32) })
    }

    fn each<T>(
        &mut self,
        node: &Object<'py>,
        field: &str,
        read: impl Fn(&mut Self, &Object<'py>) -> PyResult<T>,
    ) -> PyResult<Vec<T>> {
        let mut items = Vec::new();
        for item in node.getattr(field)?.try_iter()? {
            items.push(read(self, &item?)?);
        }
        Ok(items)
    }

    fn statements(&mut self, node: &Object<'py>, field: &str) -> PyResult<Vec<Statement>> {
        self.each(node, field, |reader, node| reader.node(node, Self::statement_kind, StatementKind::Unsupported))
    }

    fn expression(&mut self, node: &Object<'py>) -> PyResult<Expression> {
        self.node(node, Self::expression_kind, ExpressionKind::Unsupported).map(Box::new)
    }

    fn node<Kind>(
        &mut self,
        node: &Object<'py>,
        read: fn(&mut Self, &Object<'py>, &str) -> PyResult<Kind>,
        unsupported: fn(String) -> Kind,
    ) -> PyResult<Node<Kind>> {
        self.depth += 1;
        let kind = match self.depth > MAX_DEPTH {
            true => unsupported(format!("code that nests more than {MAX_DEPTH} deep")),
            false => with_stack(|| read(self, node, node.get_type().name()?.to_str()?))?,
        };
        self.depth -= 1;
        Ok(Node { kind, place: self.place(node)? })
    }

    fn child(&mut self, node: &Object<'py>, field: &str) -> PyResult<Expression> {
        self.expression(&node.getattr(field)?)
    }

    fn optional(&mut self, node: &Object<'py>, field: &str) -> PyResult<Option<Expression>> {
        let child = node.getattr(field)?;
        if child.is_none() { Ok(None) } else { self.expression(&child).map(Some) }
    }

    /// The children in these fields, with `None` for an absent one.
    fn children(&mut self, node: &Object<'py>, fields: &[&str]) -> PyResult<Vec<Expression>> {
        let place = self.place(node)?;
        let none = || Box::new(Node { kind: ExpressionKind::Constant(node.py().None()), place });
        let mut children = Vec::with_capacity(fields.len());
        for field in fields {
            children.push(self.optional(node, field)?.unwrap_or_else(none));
        }
        Ok(children)
    }

    fn operator(&self, node: &Object<'py>) -> PyResult<Py<PyAny>> {
        Ok(self.operators.get_item(node.get_type().name()?)?.unbind())
    }

    fn target(&mut self, node: &Object<'py>) -> PyResult<Expression> {
        let target = self.expression(node)?;
        target.bound_names(&mut self.assigned);
        Ok(target)
    }

    fn loop_body(&mut self, node: &Object<'py>) -> PyResult<LoopBody> {
        let earlier = self.assigned.len();
        let statements = self.statements(node, "body")?;
        Ok(LoopBody { statements, assigned: self.assigned[earlier..].iter().copied().collect() })
    }

    // Each class has a closure of its own, which keeps the frames of this recursion small.
    fn statement_kind(&mut self, node: &Object<'py>, class: &str) -> PyResult<StatementKind> {
        use StatementKind::*;
        let read: fn(&mut Self, &Object<'py>) -> PyResult<StatementKind> = match class {
            "Expr" => |r, node| r.child(node, "value").map(Evaluate),
            "Assign" => |r, node| {
                let targets = r.each(node, "targets", Self::target)?;
                Ok(Assign { targets, annotation: None, value: r.child(node, "value")? })
            },
            "AnnAssign" => |r, node| {
                let Some(value) = r.optional(node, "value")? else { return Ok(Pass) };
                let targets = vec![r.target(&node.getattr("target")?)?];
                Ok(Assign { targets, annotation: r.optional(node, "annotation")?, value })
            },
            "AugAssign" => |r, node| {
                let (target, operator) = (r.target(&node.getattr("target")?)?, r.operator(&node.getattr("op")?)?);
                Ok(Update { target, operator, value: r.child(node, "value")? })
            },
            "Assert" => |r, node| Ok(Assert { test: r.child(node, "test")?, message: r.optional(node, "msg")? }),
            "If" => |r, node| {
                let (test, body) = (r.child(node, "test")?, r.statements(node, "body")?);
                Ok(If { test, body, otherwise: r.statements(node, "orelse")? })
            },
            "For" | "While" if node.getattr("orelse")?.is_truthy()? => {
                return Ok(Unsupported("`else` after a loop".into()));
            }
            "For" => |r, node| {
                let (target, iterable) = (r.target(&node.getattr("target")?)?, r.child(node, "iter")?);
                Ok(For { target, iterable, body: r.loop_body(node)? })
            },
            "While" => |r, node| Ok(While { test: r.child(node, "test")?, body: r.loop_body(node)? }),
            "Return" => |r, node| r.optional(node, "value").map(Return),
            "Break" => |_, _| Ok(Break),
            "Continue" => |_, _| Ok(Continue),
            "Pass" => |_, _| Ok(Pass),
            other => return Ok(Unsupported(describe(other))),
        };
        read(self, node)
    }

    fn expression_kind(&mut self, node: &Object<'py>, class: &str) -> PyResult<ExpressionKind> {
        use ExpressionKind::*;
        let read: fn(&mut Self, &Object<'py>) -> PyResult<ExpressionKind> = match class {
            "Constant" => |_, node| Ok(Constant(node.getattr("value")?.unbind())),
            "Name" => |r, node| Ok(Name(r.name(node.getattr("id")?.extract()?))),
            "Attribute" => |r, node| Ok(Attribute(r.child(node, "value")?, node.getattr("attr")?.extract()?)),
            "Subscript" => |r, node| Ok(Subscript(r.child(node, "value")?, r.child(node, "slice")?)),
            "UnaryOp" if operator_is(node, "Not")? => |r, node| r.child(node, "operand").map(Not),
            "UnaryOp" => |r, node| r.apply(&node.getattr("op")?, node, &["operand"]),
            "BinOp" => |r, node| r.apply(&node.getattr("op")?, node, &["left", "right"]),
            "Slice" => |r, node| r.apply(node, node, &["lower", "upper", "step"]),
            "JoinedStr" => |r, node| Ok(Apply(r.operator(node)?, r.each(node, "values", Self::expression)?)),
            "FormattedValue" => |r, node| {
                let mut parts = r.children(node, &["value", "format_spec"])?;
                let kind = Constant(node.getattr("conversion")?.unbind());
                parts.push(Box::new(Node { kind, place: r.place(node)? }));
                Ok(Apply(r.operator(node)?, parts))
            },
            "BoolOp" => |r, node| {
                Ok(Logical { is_and: operator_is(node, "And")?, operands: r.each(node, "values", Self::expression)? })
            },
            "Compare" => |r, node| {
                let operators = r.each(node, "ops", |r, operator| r.operator(operator))?;
                let operands = r.each(node, "comparators", Self::expression)?;
                Ok(Compare(r.child(node, "left")?, operators.into_iter().zip(operands).collect()))
            },
            "IfExp" => |r, node| {
                let (test, if_true) = (r.child(node, "test")?, r.child(node, "body")?);
                Ok(Conditional { test, if_true, if_false: r.child(node, "orelse")? })
            },
            "Call" => |r, node| {
                let (callee, arguments) = (r.child(node, "func")?, r.each(node, "args", Self::expression)?);
                let keywords =
                    r.each(node, "keywords", |r, node| Ok((node.getattr("arg")?.extract()?, r.child(node, "value")?)))?;
                Ok(Call { callee, arguments, keywords })
            },
            "Tuple" | "List" => |r, node| r.each(node, "elts", Self::expression).map(Sequence),
            "Starred" => |r, node| r.child(node, "value").map(Starred),
            "ListComp" | "GeneratorExp" => |r, node| {
                Ok(Comprehension { element: r.child(node, "elt")?, clauses: r.each(node, "generators", Self::clause)? })
            },
            other => return Ok(Unsupported(describe(other))),
        };
        read(self, node)
    }

    fn apply(&mut self, operator: &Object<'py>, node: &Object<'py>, fields: &[&str]) -> PyResult<ExpressionKind> {
        Ok(ExpressionKind::Apply(self.operator(operator)?, self.children(node, fields)?))
    }

    fn clause(&mut self, node: &Object<'py>) -> PyResult<Clause> {
        let (target, iterable) = (self.child(node, "target")?, self.child(node, "iter")?);
        Ok(Clause { target, iterable, filters: self.each(node, "ifs", Self::expression)? })
    }

    fn name(&mut self, name: &str) -> Name {
        self.names.iter().position(|known| known == name).unwrap_or_else(|| {
            self.names.push(name.to_owned());
            self.names.len() - 1
        })
    }
}

impl Node<ExpressionKind> {
    /// Adds the names that an assignment to this target binds.
    pub(super) fn bound_names(&self, names: &mut Vec<Name>) {
        match &self.kind {
            ExpressionKind::Name(name) => names.push(*name),
            ExpressionKind::Sequence(items) => items.iter().for_each(|item| item.bound_names(names)),
            _ => {}
        }
    }
}

fn operator_is(node: &Object<'_>, class: &str) -> PyResult<bool> {
    Ok(node.getattr("op")?.get_type().name()? == class)
}

fn describe(class: &str) -> String {
    match class {
        "FunctionDef" | "AsyncFunctionDef" | "Lambda" => "a nested function".into(),
        "ClassDef" => "a class definition".into(),
        "Dict" | "DictComp" => "a dict".into(),
        "Set" | "SetComp" => "a set".into(),
        "NamedExpr" => "`:=`".into(),
        "Delete" => "`del`".into(),
        "ImportFrom" => "`import`".into(),
        "YieldFrom" => "`yield`".into(),
        keyword => format!("`{}`", keyword.to_lowercase()),
    }
}
