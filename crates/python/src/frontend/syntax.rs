//! A function's body, read once from Python's `ast` objects.
//!
//! A construct that kernels lack becomes an `Unsupported` node, and is an error only if it is reached.

use std::collections::BTreeSet;
use std::sync::Arc;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;

/// The deepest nesting of statements and expressions, in one function and across inlined calls.
pub(super) const MAX_DEPTH: usize = 500;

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
        let body = reader.statements(definition, "body")?;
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
        node.getattr(field)?.try_iter()?.map(|item| read(self, &item?)).collect()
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
            false => read(self, node, node.get_type().name()?.to_str()?)?,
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
        fields.iter().map(|field| Ok(self.optional(node, field)?.unwrap_or_else(none))).collect()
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

    fn statement_kind(&mut self, node: &Object<'py>, class: &str) -> PyResult<StatementKind> {
        use StatementKind::*;
        Ok(match class {
            "Expr" => Evaluate(self.child(node, "value")?),
            "Assign" => {
                let targets = self.each(node, "targets", Self::target)?;
                Assign { targets, annotation: None, value: self.child(node, "value")? }
            }
            "AnnAssign" => match self.optional(node, "value")? {
                Some(value) => {
                    let targets = vec![self.target(&node.getattr("target")?)?];
                    Assign { targets, annotation: self.optional(node, "annotation")?, value }
                }
                None => Pass,
            },
            "AugAssign" => Update {
                target: self.target(&node.getattr("target")?)?,
                operator: self.operator(&node.getattr("op")?)?,
                value: self.child(node, "value")?,
            },
            "Assert" => Assert { test: self.child(node, "test")?, message: self.optional(node, "msg")? },
            "If" => If {
                test: self.child(node, "test")?,
                body: self.statements(node, "body")?,
                otherwise: self.statements(node, "orelse")?,
            },
            "For" | "While" if node.getattr("orelse")?.is_truthy()? => Unsupported("`else` after a loop".into()),
            "For" => For {
                target: self.target(&node.getattr("target")?)?,
                iterable: self.child(node, "iter")?,
                body: self.loop_body(node)?,
            },
            "While" => While { test: self.child(node, "test")?, body: self.loop_body(node)? },
            "Return" => Return(self.optional(node, "value")?),
            "Break" => Break,
            "Continue" => Continue,
            "Pass" => Pass,
            other => Unsupported(describe(other)),
        })
    }

    fn expression_kind(&mut self, node: &Object<'py>, class: &str) -> PyResult<ExpressionKind> {
        use ExpressionKind::*;
        let operator_is = |name: &str| PyResult::Ok(node.getattr("op")?.get_type().name()? == name);
        Ok(match class {
            "Constant" => Constant(node.getattr("value")?.unbind()),
            "Name" => Name(self.name(node.getattr("id")?.extract()?)),
            "Attribute" => Attribute(self.child(node, "value")?, node.getattr("attr")?.extract()?),
            "Subscript" => Subscript(self.child(node, "value")?, self.child(node, "slice")?),
            "UnaryOp" if operator_is("Not")? => Not(self.child(node, "operand")?),
            "UnaryOp" => Apply(self.operator(&node.getattr("op")?)?, self.children(node, &["operand"])?),
            "BinOp" => Apply(self.operator(&node.getattr("op")?)?, self.children(node, &["left", "right"])?),
            "Slice" => Apply(self.operator(node)?, self.children(node, &["lower", "upper", "step"])?),
            "JoinedStr" => Apply(self.operator(node)?, self.each(node, "values", Self::expression)?),
            "FormattedValue" => {
                let mut parts = self.children(node, &["value", "format_spec"])?;
                let kind = Constant(node.getattr("conversion")?.unbind());
                parts.push(Box::new(Node { kind, place: self.place(node)? }));
                Apply(self.operator(node)?, parts)
            }
            "BoolOp" => Logical { is_and: operator_is("And")?, operands: self.each(node, "values", Self::expression)? },
            "Compare" => {
                let operators = self.each(node, "ops", |reader, operator| reader.operator(operator))?;
                let operands = self.each(node, "comparators", Self::expression)?;
                Compare(self.child(node, "left")?, operators.into_iter().zip(operands).collect())
            }
            "IfExp" => Conditional {
                test: self.child(node, "test")?,
                if_true: self.child(node, "body")?,
                if_false: self.child(node, "orelse")?,
            },
            "Call" => Call {
                callee: self.child(node, "func")?,
                arguments: self.each(node, "args", Self::expression)?,
                keywords: self.each(node, "keywords", |reader, keyword| {
                    Ok((keyword.getattr("arg")?.extract()?, reader.child(keyword, "value")?))
                })?,
            },
            "Tuple" | "List" => Sequence(self.each(node, "elts", Self::expression)?),
            "Starred" => Starred(self.child(node, "value")?),
            "ListComp" | "GeneratorExp" => Comprehension {
                element: self.child(node, "elt")?,
                clauses: self.each(node, "generators", Self::clause)?,
            },
            other => Unsupported(describe(other)),
        })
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
