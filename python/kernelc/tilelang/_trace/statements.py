"""The statements that tracing records."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...language._errors import Place
from .buffers import Buffer, Extent, Region
from .expressions import Load, PrimExpr, Var

Trace = tuple[Place, ...]
Block = list["Statement"]


@dataclass(eq=False)
class Statement:
    trace: Trace = field(default=(), kw_only=True, repr=False)

    def operands(self) -> Sequence[Any]:
        """The expressions that it evaluates itself. Python's integers may be among them."""
        return ()

    def targets(self) -> Sequence[Load]:
        """The elements that it assigns."""
        return ()

    def blocks(self) -> Sequence[Block]:
        return ()


@dataclass(eq=False)
class Let(Statement):
    var: Var
    value: PrimExpr

    def operands(self) -> Sequence[Any]:
        return (self.value,)


@dataclass(eq=False)
class Store(Statement):
    target: Load
    value: PrimExpr

    def operands(self) -> Sequence[Any]:
        return (self.value, *self.target.indices)

    def targets(self) -> Sequence[Load]:
        return (self.target,)


@dataclass(eq=False)
class Declare(Statement):
    """Gives each iteration of the enclosing parallel loop a zeroed local buffer of its own."""

    buffer: Buffer


@dataclass(eq=False)
class Effect(Statement):
    """`evaluate`, `assert`, `assume`, `print`, `barrier`, `sync_grid`, `unsupported`, or one of the jumps: `break`,
    `continue`, and `return`, which ends the thread. `read_later` is a binding outside the kernels. `uniform`
    refuses values that may differ between threads."""

    name: str
    args: tuple[PrimExpr, ...] = ()
    text: str = ""

    def operands(self) -> Sequence[Any]:
        return self.args


@dataclass(eq=False)
class If(Statement):
    condition: PrimExpr
    then: Block = field(default_factory=list)
    otherwise: Block = field(default_factory=list)

    def operands(self) -> Sequence[Any]:
        return (self.condition,)

    def blocks(self) -> Sequence[Block]:
        return (self.then, self.otherwise)


@dataclass(eq=False)
class For(Statement):
    """Runs `body` for `var` from 0 below `count`, in order. `stages` is 0 unless the loop is to be pipelined."""

    var: Var
    count: Extent
    body: Block = field(default_factory=list)
    stages: int = 0
    unroll: bool = False

    def operands(self) -> Sequence[Any]:
        return (self.count,)

    def blocks(self) -> Sequence[Block]:
        return (self.body,)


@dataclass(eq=False)
class While(Statement):
    """`head` runs before each test of the condition."""

    condition: PrimExpr
    head: Block = field(default_factory=list)
    body: Block = field(default_factory=list)

    def operands(self) -> Sequence[Any]:
        return (self.condition,)

    def blocks(self) -> Sequence[Block]:
        return (self.head, self.body)


@dataclass(eq=False)
class Parallel(Statement):
    """Independent iterations, which the threads share unless each is to run them all (`per_thread`)."""

    vars: tuple[Var, ...]
    shape: tuple[Extent, ...]
    body: Block = field(default_factory=list)
    per_thread: bool = False

    def operands(self) -> Sequence[Any]:
        return self.shape

    def blocks(self) -> Sequence[Block]:
        return (self.body,)


@dataclass(eq=False)
class TileOp(Statement):
    """`gemm`, `reduce` or `scan`, from the regions `inputs` into `output`, which it also reads if it `accumulates`."""

    name: str
    inputs: tuple[Region, ...]
    output: Region
    accumulates: bool
    options: dict[str, Any]

    def operands(self) -> Sequence[Any]:
        read = (*self.inputs, self.output) if self.accumulates else self.inputs
        return (*(Load(part.buffer, part.origin) for part in read), *self.output.origin)

    def targets(self) -> Sequence[Load]:
        return (Load(self.output.buffer, self.output.origin),)


@dataclass(eq=False)
class Launch(Statement):
    """One `T.Kernel`. `thread` is the linear index of a thread, x fastest."""

    grid: tuple[Extent, ...]
    threads: tuple[int, int, int]
    program: tuple[Var, ...]
    thread: Var
    body: Block = field(default_factory=list)
    #: The width of a panel of programs that run together, and whether the panels are rows.
    swizzle: tuple[int, bool] | None = None
    #: What reading outside a global buffer gives, where that is not zero.
    fills: dict[Buffer, PrimExpr] = field(default_factory=dict)
    layouts: dict[Buffer, Any] = field(default_factory=dict)

    @property
    def thread_count(self) -> int:
        return self.threads[0] * self.threads[1] * self.threads[2]

    def blocks(self) -> Sequence[Block]:
        return (self.body,)


def descendants(block: Sequence[Statement]) -> Iterator[Statement]:
    for statement in block:
        yield statement
        for inner in statement.blocks():
            yield from descendants(inner)
