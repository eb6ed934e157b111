"""Rewrites a function so that its assignments and control flow go through a `Scope`.

The new function takes the scope as an extra first argument, and keeps the old one's file, lines and closure.
"""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from ...language._errors import CompilationError

_SCOPE = "_tilelang_scope"
#: Before a name that a nested function reads, it names the variable that holds the scope which assigns that name.
_OWNER = "_tilelang_owner_"
_NESTED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Rewritten(NamedTuple):
    code: types.CodeType
    #: The parameters that the body gives a type, as in `A: T.Tensor(...)`.
    declared: tuple[str, ...]
    #: Whether the body itself opens a kernel.
    launches: bool


def traceable(function: Callable[..., Any]) -> Callable[..., Any]:
    code = rewritten(function.__code__).code
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells[name] for name in code.co_freevars)
    return types.FunctionType(code, function.__globals__, function.__name__, None, closure)


# Equal code objects may come from different files, or differ in annotations that Python does not compile.
def rewritten(code: types.CodeType) -> Rewritten:
    return _rewritten(code, id(code))


@functools.lru_cache(maxsize=1024)
def _rewritten(code: types.CodeType, identity: int) -> Rewritten:
    definition = _definition(code)
    arguments = definition.args
    names = [arg.arg for arg in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]
    own = list(_own_nodes(definition))
    declared = [
        node.target.id
        for node in own
        if isinstance(node, ast.AnnAssign) and node.value is None and isinstance(node.target, ast.Name)
    ]
    calls = [item.context_expr for node in own if isinstance(node, ast.With) for item in node.items]
    launches = any(isinstance(call, ast.Call) and ast.unparse(call.func).endswith("Kernel") for call in calls)
    assigned = _stored_names(own) | {node.name for node in own if isinstance(node, _NESTED)}

    # Every parameter is passed by name, so that one that gathers others is an ordinary parameter here.
    names += [arg.arg for arg in (arguments.vararg, arguments.kwarg) if arg]
    template = f"def outer({', '.join(code.co_freevars)}):\n def inner({', '.join([_SCOPE, *names])}): pass"
    module: Any = ast.parse(template)
    inner = module.body[0].body[0]
    for node in ast.walk(module):
        ast.copy_location(node, definition)
    inherited = {name.removeprefix(_OWNER) for name in code.co_freevars if name.startswith(_OWNER)}
    rewriter = _Rewriter(assigned, inherited - assigned)
    body = rewriter.block(definition.body)
    owners = (_set(_OWNER + name, _name(_SCOPE)) for name in sorted(rewriter.captured & assigned - inherited))
    inner.body = [*owners, *body]
    try:
        outer = _inner_code(compile(ast.fix_missing_locations(module), code.co_filename, "exec", dont_inherit=True))
    except SyntaxError as error:
        message = f"{error.msg}: move the inner ones into a T.macro" if "nested" in error.msg else error.msg
        raise CompilationError(message, [(code.co_filename, code.co_name, error.lineno or 1, 0)]) from None
    result = _inner_code(outer).replace(co_name=code.co_name)
    return Rewritten(result, tuple(name for name in names if name in declared), launches)


def _inner_code(code: types.CodeType) -> types.CodeType:
    return next(constant for constant in code.co_consts if isinstance(constant, types.CodeType))


def _definition(code: types.CodeType) -> ast.FunctionDef:
    try:
        lines, first = inspect.getsourcelines(code)
    except OSError:
        advice = "define it in a file or in a notebook's cell"
        raise CompilationError(
            f"the source of `{code.co_name}` cannot be found, so it cannot be traced: {advice}"
        ) from None
    indented = lines[0][0].isspace()
    tree: Any = ast.parse("if 1:\n" * indented + "".join(lines))
    definition = tree.body[0].body[0] if indented else tree.body[0]
    if not isinstance(definition, ast.FunctionDef):
        raise TypeError("only a function that is written with `def` can be traced")
    return ast.increment_lineno(definition, first - 1 - indented)


def _is_chain(node: ast.If) -> bool:
    return len(node.orelse) == 1 and isinstance(node.orelse[0], ast.If)


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _NESTED):
            yield from _own_nodes(child)


def _stored_names(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _bound_names(definition: ast.AST) -> set[str]:
    """The names that do not mean, in a nested function or class, what they mean around it."""
    bound, shared = set(), set()
    for node in _own_nodes(definition):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            bound.add(node.id)
        elif isinstance(node, ast.arg):
            bound.add(node.arg)
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, (*_NESTED, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
            bound.add(node.name or "")
        elif isinstance(node, ast.MatchMapping):
            bound.add(node.rest or "")
        elif isinstance(node, ast.Global):
            bound.update(node.names)
        elif isinstance(node, ast.Nonlocal):
            shared.update(node.names)
    return bound - shared


def _call(method: str, *args: Any, on: str = _SCOPE) -> ast.Call:
    operands = [arg if isinstance(arg, ast.expr) else ast.Constant(arg) for arg in args]
    return ast.Call(ast.Attribute(_name(on), method, ast.Load()), operands, [])


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _set(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _with(manager: ast.expr, name: str | None, body: list[ast.stmt]) -> ast.stmt:
    return ast.With([ast.withitem(manager, ast.Name(name, ast.Store()) if name else None)], body)


def _thunk(value: ast.expr, *params: str) -> ast.expr:
    return ast.Lambda(ast.arguments([], [*map(ast.arg, params)], None, [], [], None, []), value)


def _read(node: ast.Name, scope: str) -> ast.expr:
    return ast.copy_location(_call("read", node.id, node, on=scope), node)


class _NestedReads(ast.NodeTransformer):
    """Has a nested definition read the traced function's `names` as that function does, and notes them in `found`."""

    def __init__(self, names: set[str], found: set[str]) -> None:
        self.names, self.found = names, found

    def visit_Name(self, node: ast.Name) -> Any:
        if not isinstance(node.ctx, ast.Load) or node.id not in self.names:
            return node
        self.found.add(node.id)
        return _read(node, _OWNER + node.id)

    def definition(self, node: Any) -> Any:
        inside = _NestedReads(self.names - _bound_names(node), self.found)
        body, node.body = node.body, []
        self.generic_visit(node)
        node.body = [inside.visit(statement) for statement in body]
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = definition

    def visit_match_case(self, node: ast.match_case) -> Any:
        # A pattern can hold names, but no calls.
        node.guard = node.guard and self.visit(node.guard)
        node.body = [self.visit(statement) for statement in node.body]
        return node


class _Rewriter(ast.NodeTransformer):
    def __init__(self, assigned: set[str], inherited: set[str]) -> None:
        #: The names that this function assigns, and those that it reads from a traced function around it.
        self.assigned, self.inherited = assigned, inherited
        #: Those of them that nested functions read.
        self.captured: set[str] = set()
        self.counter = itertools.count()

    def temporary(self) -> str:
        return f"_tilelang_{next(self.counter)}"

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        result = []
        for statement in statements:
            new = self.visit(statement)
            for part in (self.locate(statement), *(new if isinstance(new, list) else [new])):
                result.append(ast.copy_location(part, statement))
        return result

    def locate(self, statement: ast.stmt) -> ast.stmt:
        return ast.Expr(_call("locate", statement.lineno, statement.col_offset))

    def bind(self, target: ast.expr, value: ast.expr, method: str = "bind") -> list[ast.stmt]:
        if isinstance(target, ast.Name):
            return [_set(target.id, _call(method, target.id, value))]
        if not isinstance(target, ast.Tuple | ast.List):
            return [ast.Assign([self.place(target)], value)]
        names = [self.temporary() for _ in target.elts]
        parts: list[ast.expr] = []
        rest = []
        for name, part in zip(names, target.elts, strict=True):
            store = ast.Name(name, ast.Store())
            parts.append(ast.Starred(store, ast.Store()) if isinstance(part, ast.Starred) else store)
            rest += self.bind(part.value if isinstance(part, ast.Starred) else part, _name(name), method)
        return [ast.Assign([ast.Tuple(parts, ast.Store())], _call("unpack", value)), *rest]

    def place(self, target: Any) -> ast.Subscript:
        """An item or an attribute that is assigned."""
        text, holder = ast.unparse(target), self.visit(target.value)
        if isinstance(target, ast.Attribute):
            return ast.Subscript(_call("attributes", holder, text), ast.Constant(target.attr), ast.Store())
        return ast.Subscript(_call("items", holder, text), self.visit(target.slice), ast.Store())

    def definition(self, node: Any) -> Any:
        nested = _NestedReads(self.assigned | self.inherited, self.captured).visit(node)
        return [nested, _set(node.name, _call("rebind", node.name, _name(node.name)))]

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = definition

    def visit_Assign(self, node: ast.Assign) -> Any:
        if len(node.targets) == 1:
            return self.bind(node.targets[0], self.visit(node.value))
        value = self.temporary()
        binds = [part for target in node.targets for part in self.bind(target, _name(value))]
        return [_set(value, _call("freeze", self.visit(node.value))), *binds]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if not isinstance(node.target, ast.Name):
            return self.bind(node.target, self.visit(node.value)) if node.value else ast.Pass()
        name, annotation = node.target.id, _thunk(node.annotation)
        if node.value is None:
            declaration = _set(name, _call("declare", name, annotation))
            return ast.If(_call("awaits_type", name), [declaration], [])
        return self.bind(node.target, _call("annotated", self.visit(node.value), annotation))

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        if not isinstance(node.target, ast.Name):
            target = self.place(node.target)
            target.slice = _call("once", target.slice)
            return ast.AugAssign(target, node.op, self.visit(node.value))
        value = self.temporary()
        update = ast.AugAssign(ast.Name(value, ast.Store()), node.op, self.visit(node.value))
        return [_set(value, self.visit(_name(node.target.id))), update, *self.bind(node.target, _name(value))]

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Any:
        node.value = _call("bind", node.target.id, self.visit(node.value))
        return node

    def visit_Expr(self, node: ast.Expr) -> Any:
        return ast.Expr(_call("discard", self.visit(node.value)))

    def visit_If(self, node: ast.If) -> Any:
        if not _is_chain(node):
            return self.branch(node, None)
        # Python allows only 20 nested `with`s, so the `else` arms of a chain all share one.
        arms = self.temporary()
        return _with(_call("chain"), arms, self.branch(node, arms))

    def branch(self, node: ast.If, arms: str | None) -> list[ast.stmt]:
        branch = self.temporary()
        result = [_set(branch, _call("branch", self.visit(node.test)))]
        for taken, body in ((True, node.body), (False, node.orelse)):
            arm = _call("arm", taken, on=branch)
            if arms is not None and not taken and _is_chain(node) and isinstance(body[0], ast.If):
                rest = [
                    ast.copy_location(part, body[0]) for part in (self.locate(body[0]), *self.branch(body[0], arms))
                ]
                inner = [ast.Expr(_call("enter_context", arm, on=arms)), *rest]
            else:
                inner = [_with(arm, None, self.block(body))] if body else []
            if inner:
                result.append(ast.If(_call("may_be", taken, on=branch), inner, []))
        return result

    def loop(self, node: ast.For | ast.While, manager: ast.expr, target: ast.expr | None) -> ast.stmt:
        items, item = self.temporary(), self.temporary()
        body = (self.bind(target, _name(item), "bind_item") if target else []) + self.block(node.body)
        orelse = [ast.Expr(_call("loop_else")), *self.block(node.orelse)] if node.orelse else []
        return _with(manager, items, [ast.For(ast.Name(item, ast.Store()), _name(items), body, orelse)])

    def visit_For(self, node: ast.For) -> Any:
        source = self.visit(node.iter)
        if isinstance(source, ast.Call) and isinstance(source.func, ast.Name) and source.func.id == "range":
            source = _call("range", source.func, *source.args)
        return self.loop(node, _call("loop", source), node.target)

    def visit_While(self, node: ast.While) -> Any:
        endless = isinstance(node.test, ast.Constant) and bool(node.test.value)
        return self.loop(node, _call("repeat", _thunk(self.visit(node.test)), endless), None)

    def visit_Break(self, node: ast.Break) -> Any:
        return ast.If(_call("jump", "break"), [node], [])

    def visit_Continue(self, node: ast.Continue) -> Any:
        return ast.If(_call("jump", "continue"), [node], [])

    def visit_Return(self, node: ast.Return) -> Any:
        return ast.Return(_call("result", self.visit(node.value) if node.value else None))

    def visit_Assert(self, node: ast.Assert) -> Any:
        message = _thunk(self.visit(node.msg) if node.msg else ast.Constant(ast.unparse(node.test)))
        return ast.Expr(_call("check", self.visit(node.test), message))

    def visit_With(self, node: ast.With) -> Any:
        body = self.block(node.body)
        for item in reversed(node.items):
            entered = self.temporary()
            binds = self.bind(item.optional_vars, _name(entered), "rebind") if item.optional_vars else []
            body = [_with(self.visit(item.context_expr), entered, binds + body)]
        return body

    def visit_Try(self, node: ast.Try) -> Any:
        node.body = self.block(node.body)
        for handler in node.handlers:
            handler.body = self.block(handler.body)
        node.orelse, node.finalbody = self.block(node.orelse), self.block(node.finalbody)
        return node

    def visit_Nonlocal(self, node: ast.Nonlocal) -> Any:
        return [node, *(ast.Expr(_call("share", name, _thunk(_name(name)))) for name in node.names)]

    def visit_Match(self, node: ast.Match) -> Any:
        node.subject = _call("matched", self.visit(node.subject))
        for case in node.cases:
            case.body = self.block(case.body)
        return node

    def visit_Name(self, node: ast.Name) -> Any:
        if isinstance(node.ctx, ast.Load) and node.id in self.assigned:
            return _read(node, _SCOPE)
        if isinstance(node.ctx, ast.Load) and node.id in self.inherited:
            return _read(node, _OWNER + node.id)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        result = self.visit(node.values[-1])
        for value in reversed(node.values[:-1]):
            result = _call("both" if isinstance(node.op, ast.And) else "either", self.visit(value), _thunk(result))
        return ast.copy_location(result, node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return ast.copy_location(_call("negate", self.visit(node.operand)), node)
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        arms = (_thunk(self.visit(arm)) for arm in (node.body, node.orelse))
        return ast.copy_location(_call("choose", self.visit(node.test), *arms), node)

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn):
            test = _call("contains", self.visit(node.left), self.visit(node.comparators[0]))
            return ast.copy_location(test if isinstance(node.ops[0], ast.In) else _call("negate", test), node)
        if len(node.ops) == 1:
            return self.generic_visit(node)
        # `a < b < c` is `(lambda x, y: x < y and y < c)(a, b)`, so that `b` is evaluated once.
        left, middle = self.temporary(), self.temporary()
        first = ast.Compare(_name(left), node.ops[:1], [_name(middle)])
        rest = ast.Compare(_name(middle), node.ops[1:], node.comparators[1:])
        links = [ast.copy_location(link, node) for link in (first, rest)]
        both = _thunk(self.visit(ast.copy_location(ast.BoolOp(ast.And(), [*links]), node)), left, middle)
        operands = [self.visit(node.left), _call("once", self.visit(node.comparators[0]))]
        return ast.copy_location(ast.Call(both, operands, []), node)

    def shadowing(self, node: Any) -> Any:
        """A lambda or comprehension has names of its own, which are not the function's."""
        own = {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)} | _stored_names(ast.walk(node))
        # Its defaults, or its first iterable, are evaluated outside it.
        holder, field = (node, "args") if isinstance(node, ast.Lambda) else (node.generators[0], "iter")
        outside = self.visit(getattr(holder, field))
        setattr(holder, field, None)
        outer = self.assigned, self.inherited
        self.assigned, self.inherited = self.assigned - own, self.inherited - own
        self.generic_visit(node)
        self.assigned, self.inherited = outer
        setattr(holder, field, outside)
        return node

    visit_Lambda = visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = shadowing
