"""The function that this thread is tracing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from ...language._errors import Place
from .buffers import Buffer
from .dtypes import INT32, dtype
from .expressions import Const, Load, PrimExpr, Var, Vector, cast, has_effect, is_launch_constant, is_pure, lanes_of
from .statements import Block, Effect, If, Launch, Let, Statement, Store

S = TypeVar("S", bound=Statement)

_MOST_STATEMENTS = 50_000


class Variable(Load):
    """A mutable scalar. Assigning to the name that holds it stores, and other names get its value."""

    def __init__(self, buffer: Buffer, indices: tuple[PrimExpr, ...] = (Const(0, INT32),)) -> None:
        super().__init__(buffer, indices)
        self.named = False

    def __getitem__(self, key: Any) -> Any:
        return self.buffer[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.buffer[key] = value


def is_unnamed(value: Any) -> bool:
    """Whether it is a variable as `T.alloc_var` gave it. A name that is assigned one is that same variable."""
    return isinstance(value, Variable) and not value.named


def variable(type: dtype) -> Variable:
    """A mutable scalar for the compiler's own use."""
    return Variable(Buffer((1,), type, "local.var"))


class VectorVariable(Vector, Variable):
    """A mutable vector."""

    def __init__(self, buffer: Buffer) -> None:
        Variable.__init__(self, buffer)
        Vector.__init__(self, buffer[0].args)


class Recorder:
    def __init__(self) -> None:
        self.body: Block = []
        #: The open blocks, outermost first, each with the statement that owns it.
        self.open: list[tuple[Statement | None, Block]] = [(None, self.body)]
        self._on_leaving: list[list[Callable[[], None]]] = []
        self.statement_count = 0
        self.places: list[Place] = []
        self.launch: Launch | None = None
        #: Global buffers that a launch allocates: those it returns, and its own workspace.
        self.outputs: list[Buffer] = []
        self.workspace: list[Buffer] = []
        self.pass_configs: dict[str, Any] = {}
        self.compile_flags: list[str] = []
        #: Why the trace stopped early, if it met something that kernelc lacks.
        self.refusal: Exception | None = None
        #: The operator of the enclosing `T.comm_reducer`.
        self.reduction: str | None = None
        #: The state of the current kernel's random numbers.
        self.generator: Any = None
        #: The trace is only to find the parameters' types, so `T.const` sizes are still symbolic.
        self.is_preliminary = False
        #: The values of `T.const`, in a function that is traced in the eager style.
        self.constants: dict[str, Any] | None = None

    def add(self, statement: S) -> S:
        self.statement_count += 1
        if self.statement_count > _MOST_STATEMENTS:
            raise ValueError(f"the function unrolls to more than {_MOST_STATEMENTS} statements")
        statement.trace = tuple(self.places)
        self.open[-1][1].append(statement)
        return statement

    @contextmanager
    def inside(self, owner: Statement | None, block: Block) -> Iterator[None]:
        self.open.append((owner, block))
        self._on_leaving.append([])
        try:
            yield
        finally:
            self.open.pop()
            for action in self._on_leaving.pop():
                action()

    def after_region(self, action: Callable[[], None]) -> None:
        """Runs `action` when the current run-time loop or arm of a branch ends, if there is one."""
        if not isinstance(self.open[-1][0], Launch | None):
            self._on_leaving[-1].append(action)

    def check_at_launch(self, condition: PrimExpr, text: str) -> None:
        """Has each launch check a condition on sizes, unless a branch may be making it true."""
        if is_launch_constant(condition) and not any(isinstance(owner, If) for owner, _ in self.open):
            self.body.insert(0, Effect("assert", (condition,), text, trace=tuple(self.places)))

    def snapshot(self, value: PrimExpr, name: str = "") -> PrimExpr:
        """What `value` is now, whatever is stored later."""
        if isinstance(value, Vector):
            return Vector([self.snapshot(lane, name) for lane in value.args])
        if isinstance(value, Const | Var) or is_launch_constant(value):
            return value
        if self.launch is None:
            self.add(Effect("read_later", (value,)))
            return value
        if isinstance(value, Load) and not all(map(is_pure, value.indices)):
            # The name may later stand for the tile that starts at this element.
            value = Load(value.buffer, tuple(at if is_pure(at) else self.snapshot(at) for at in value.indices))
        return self.add(Let(Var(name, value.dtype, value), value)).var

    def once(self, value: Any) -> Any:
        """A value that is to be used more than once, with its atomics done now."""
        if type(value) is tuple:
            return tuple(map(self.once, value))
        return self.snapshot(value) if isinstance(value, PrimExpr) and has_effect(value) else value

    def store(self, target: Load | Vector, value: Any) -> None:
        value = cast(value, target.dtype)
        if isinstance(target, Load) and not isinstance(target, Vector):
            self.add(Store(target, value))
            return
        # Every lane is read before any is written.
        for element, lane in zip(target.args, lanes_of(self.snapshot(value), len(target.args)), strict=True):
            assert isinstance(element, Load)
            self.add(Store(element, lane))


active: ContextVar[Recorder | None] = ContextVar("kernelc.tilelang.recorder", default=None)


def recorder() -> Recorder:
    found = active.get()
    if found is None:
        raise RuntimeError("this belongs in a function that T.prim_func, T.macro or tilelang.jit traces")
    return found


def settled(value: Any) -> Any:
    """`value` itself, or a snapshot of it if evaluating it later may give something else."""
    return recorder().snapshot(value) if isinstance(value, PrimExpr) and not is_pure(value) else value


def launch() -> Launch:
    found = recorder().launch
    if found is None:
        raise ValueError("this belongs inside `with T.Kernel(...)`")
    return found
