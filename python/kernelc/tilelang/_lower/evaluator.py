"""Translates expressions, and the accesses to buffers that statements make."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .._trace import host
from .._trace.buffers import Buffer, row_major
from .._trace.dtypes import BOOL, FLOAT32, INT32, INT64
from .._trace.expressions import (
    COMPARISONS,
    Const,
    Load,
    Op,
    PrimExpr,
    Size,
    Var,
    Vector,
    cast,
    expression,
    has_effect,
    walk,
)
from .._trace.statements import Launch, Statement
from .._trace.widening import is_position, widened
from . import views, warps
from .analysis import Analysis
from .arithmetic import Arithmetic
from .memory import Memory, Site
from .registers import Box, Irregular, Registers
from .values import Axes, Tile, Value, is_aligned, tells_apart, union

_TRUE, _FALSE = expression(True), expression(False)


class Choices:
    """What earlier attempts at translating a kernel found to be necessary."""

    def __init__(self) -> None:
        #: The on-chip buffers that need addresses, in the order in which they get them.
        self.in_memory: dict[Buffer, None] = {}
        #: The per-thread loops that cannot be an axis, and the dealt ones that run one iteration at a time.
        self.serial: set[Statement] = set()
        #: The ids of the variables of shared loops whose iterations must run in order.
        self.ordered: set[int] = set()
        #: The pieces in which a loop or branch leaves a local buffer, and so should carry it.
        self.partitions: dict[tuple[Statement, Buffer], Sequence[Box]] = {}


class Retry(Exception):
    """The translation has added to its `Choices`, and must start again."""


def _is_alike(view: Buffer) -> bool:
    """Whether a view has the elements of its root, in the same order."""
    root = view.root
    is_whole = view is root or (view.dtype.bits == root.dtype.bits and view.size == root.size)
    return is_whole and view.is_contiguous


def _compares_positions(node: Op) -> bool:
    is_comparison = node.name in (*COMPARISONS, "min", "max")
    return is_comparison and node.args[0].dtype in (INT32, INT64) and any(map(is_position, node.args))


class Evaluator:
    def __init__(self, emit: Arithmetic, launch: Launch, analysis: Analysis, choices: Choices) -> None:
        self.emit, self.builder = emit, emit.builder
        self.launch, self.analysis, self.choices = launch, analysis, choices
        self.registers, self.memory = Registers(emit), Memory(emit)
        self.thread = emit.axis(launch.thread_count)
        #: The value of each variable by its id, and of each size by its name.
        self.values: dict[Any, Value] = {id(launch.thread): emit.index(self.thread)}
        self.bases: dict[Buffer, int] = {}
        #: Those of `bases` that some access has needed.
        self.accessed: set[Buffer] = set()
        #: The axes of the enclosing parallel loops that threads share, if there is any such loop.
        self.shared_axes: Axes | None = None
        #: The enclosing per-thread loops that have become axes.
        self.vector_loops: list[tuple[Statement, Axes]] = []
        self.serial_loops: list[Statement] = []
        #: The current statement runs where all of these hold.
        self.conditions: list[Value] = []
        #: The enclosing branches on which threads differ, each with whether this is its first arm.
        self.divergence: tuple[tuple[PrimExpr, bool], ...] = ()
        #: While an expression is evaluated, the values of its nodes by id: plain Python may use one node many times.
        self._evaluated: dict[int, Value] | None = None

    @property
    def lanes(self) -> Axes:
        """The axes along which a local buffer has separate copies."""
        return union([self.thread] if self.shared_axes is None else self.shared_axes)

    @property
    def space(self) -> Axes:
        """The current statement runs once for each point of these."""
        return union(self.lanes, *(axes for _, axes in self.vector_loops))

    @contextmanager
    def where(self, conditions: Sequence[Value]) -> Iterator[None]:
        outer, evaluated = self.conditions, self._evaluated
        self.conditions = [*outer, *(test for test in conditions if self.emit.constant(test) != 1)]
        self._evaluated = None if evaluated is None else dict(evaluated)
        yield
        self.conditions, self._evaluated = outer, evaluated

    def _present(self) -> int:
        """The most threads that can be here."""

        def arrives(thread: int) -> bool:
            def known(var: Var) -> int:
                return {id(self.launch.thread): thread}[id(var)]

            for condition, taken in self.divergence:
                try:
                    if bool(host.evaluate(condition, known)) != taken:
                        return False
                except (LookupError, ArithmeticError):
                    continue
            return True

        return sum(map(arrives, range(self.thread.extent)))

    def evaluate(self, node: Any) -> Value:
        if isinstance(node, Vector):
            raise TypeError(f"this takes a scalar, not a vector of {node.dtype}")
        if isinstance(node, Var):
            return self._variable(node)
        if not isinstance(node, Op | Load):
            constant = expression(node)
            assert isinstance(constant, Const)
            return self.emit.literal(constant.value, constant.dtype)
        outer = self._evaluated
        self._evaluated = evaluated = {} if outer is None else outer
        if (value := evaluated.get(id(node))) is None:
            if isinstance(node, Op):
                value = self._operation(node)
            else:
                value = self.read(node.buffer, [self.evaluate(index) for index in node.indices])
            evaluated[id(node)] = value
        self._evaluated = outer
        return value

    def _evaluate_afresh(self, node: Any) -> Value:
        """For a node that is no part of the current expression."""
        outer, self._evaluated = self._evaluated, None
        value = self.evaluate(node)
        self._evaluated = outer
        return value

    def _variable(self, var: Var) -> Value:
        found = self.values.get(var.name if isinstance(var, Size) else id(var))
        if found is not None:
            return self.emit.cast(found, var.dtype)
        if isinstance(var, Size):
            raise ValueError(f"the size `{var.name}` is not an extent or a stride of any tensor that is passed in")
        raise NameError(
            f"`{var}` has no value here, outside the loop, branch or kernel that assigned it: "
            "a variable that changes is made with T.alloc_var"
        )

    def conjuncts(self, condition: PrimExpr) -> list[Value]:
        if not (isinstance(condition, Op) and condition.name == "and"):
            return [self.evaluate(condition)]
        first = self.conjuncts(condition.args[0])
        with self.where(first if self._must_wait(condition.args[1]) else []):
            return first + self.conjuncts(condition.args[1])

    def _must_wait(self, operand: PrimExpr) -> bool:
        """Whether the second operand of `and` or `or` can do harm where the first one decides."""
        buffers = [node.buffer.root for node in walk(operand) if isinstance(node, Load)]
        return any(self.memory.checked or root.address is not None for root in buffers) and not has_effect(operand)

    def _operation(self, node: Op) -> Value:
        emit, name = self.emit, node.name
        if name == "select":
            return self._select(*node.args)
        if name == "atomic":
            return self.atomic(node, used=True)
        if name in ("and", "or") and node.dtype is BOOL and self._must_wait(node.args[1]):
            first, second = node.args
            return self._select(first, second, _FALSE) if name == "and" else self._select(first, _TRUE, second)
        if self.analysis.has_long_axis and _compares_positions(node):
            result = emit.binary(name, *(self._position(arg) for arg in node.args))
            return emit.cast(result, node.dtype)
        args = [self.evaluate(arg) for arg in node.args]
        if name == "cast":
            return emit.cast(args[0], node.dtype)
        if name == "reinterpret":
            return emit.reinterpret(args[0], node.dtype)
        if name == "libdevice":
            return emit.libdevice(node.detail, args)
        if name == "rounded":
            return emit.apply({"libdevice": {"name": node.detail}}, node.dtype, *args)
        if name == "fma":
            wide = node.dtype if node.dtype.bits > 8 else FLOAT32
            return emit.cast(emit.apply("fma", wide, *(emit.cast(arg, wide) for arg in args)), node.dtype)
        if name in warps.OPERATIONS:
            if self.shared_axes is not None:
                raise NotImplementedError("threads cannot exchange values inside T.Parallel")
            return warps.OPERATIONS[name](emit, self.thread, self.conditions, node.detail, *args)
        return emit.unary(name, args[0]) if len(args) == 1 else emit.binary(name, *args)

    def _position(self, node: PrimExpr) -> Value:
        """In 64 bits. Arithmetic on data still wraps as it is written."""
        return self._evaluate_afresh(widened(node)) if is_position(node) else self.emit.cast(self.evaluate(node), INT64)

    def _select(self, condition: PrimExpr, if_true: PrimExpr, if_false: PrimExpr) -> Value:
        emit = self.emit
        parts = self.conjuncts(condition)
        test = emit.all_of(parts)
        if (taken := emit.constant(test)) is not None:
            return self.evaluate(if_true if taken else if_false)
        with self.where(parts):
            a = self.evaluate(if_true)
        with self.where([emit.binary("xor", test, 1)]):
            return emit.select(test, a, self.evaluate(if_false))

    def _in_registers(self, buffer: Buffer, indices: Sequence[Value]) -> bool:
        root = buffer.root
        if root.space == "global" or root in self.choices.in_memory:
            return False
        if root.space not in ("shared", "fragment", "local"):
            raise NotImplementedError(f"kernelc has no memory of scope {root.space!r}")
        if not all(isinstance(size, int) and size > 0 for size in buffer.shape):
            raise ValueError(f"the shape of `{buffer.name}` must be positive constants, not {list(buffer.shape)}")
        if root.space != "local" and (not _is_alike(buffer) or any(self.thread in index.axes for index in indices)):
            self._needs_memory(root)
        return True

    def _needs_memory(self, root: Buffer) -> None:
        self.choices.in_memory[root] = None
        raise Retry

    def _needs_order(self, loop: Statement) -> None:
        self.choices.serial.add(loop)
        raise Retry

    def _site(self, buffer: Buffer, indices: Sequence[Value]) -> Site:
        emit, root = self.emit, buffer.root
        if root.address is not None:
            address = emit.tile(self._evaluate_afresh(cast(root.address, INT64)))
            if address.axes:
                raise NotImplementedError("the address of a tensor must be the same for all threads")
            base = emit.op({"cast": "int_to_ptr"}, [address.handle], "ptr", [])
        elif root in self.bases:
            base = self.bases[root]
            self.accessed.add(root)
        elif root.space == "global":
            raise ValueError(f"the tensor `{root.name}` is not a parameter of this function")
        else:
            base = -1
        shape: Sequence[Any] = buffer.shape
        strides: Sequence[Any] = buffer.strides
        if (layout := self.launch.layouts.get(buffer)) is not None:
            self.values.update(zip(map(id, layout.inputs), indices, strict=True))
            indices, shape = [self._evaluate_afresh(index) for index in layout.outputs], layout.output_shape
        if layout is not None or buffer.is_contiguous:
            # In 64 bits if they are not constants, since a product of sizes may not fit 32.
            strides = row_major([size if isinstance(size, int) else cast(size, INT64) for size in shape])
        return Site(buffer, base, [*map(self._size, shape)], [*map(self._size, strides)], indices)

    def _size(self, size: Any) -> Value:
        value = self._evaluate_afresh(size)
        if value.axes:
            raise NotImplementedError("the shape of a tensor must be the same for all threads")
        return value if value.dtype in (INT32, INT64) else self.emit.cast(value, INT64)

    def read(self, buffer: Buffer, indices: Sequence[Value]) -> Value:
        root = buffer.root
        if not self._in_registers(buffer, indices):
            fill = self.launch.fills.get(buffer)
            other = None if fill is None else self.evaluate(fill)
            return self.memory.load(self._site(buffer, indices), self.conditions, other)
        if not _is_alike(buffer):
            return views.read(self, buffer, self.memory.offset(self._site(buffer, indices), INT32))
        try:
            value: Value = self.registers.read(buffer, indices)
        except Irregular:
            if root.space == "local" and self.vector_loops:
                self._needs_order(self.vector_loops[-1][0])
            # A gather moves the whole tile through shared memory, which a loop should not repeat.
            repeats = any(root not in self.analysis.usage[loop].writes for loop in self.serial_loops)
            if root.space != "local" and root not in self.analysis.multiplied and (repeats or root.space == "shared"):
                self._needs_memory(root)
            value = self.registers.gather(buffer, self.memory.offset(self._site(buffer, indices), INT32))
        return value if buffer.dtype is root.dtype else self.emit.reinterpret(value, buffer.dtype)

    def check_vector_loops(self, indices: Sequence[Value]) -> None:
        """A per-thread loop can be an axis only if its iterations assign different elements."""
        for loop, axes in self.vector_loops:
            if not all(tells_apart(indices, axis) for axis in axes):
                self._needs_order(loop)

    def write(self, buffer: Buffer, indices: Sequence[Value], value: Value) -> None:
        emit, root = self.emit, buffer.root
        value = emit.cast(value, buffer.dtype)
        self.check_vector_loops(indices)
        if not self._in_registers(buffer, indices):
            # One of TileLang's threads makes all of these stores, but here several may.
            own = self.space if self.thread.extent == 1 else union(*(axes for _, axes in self.vector_loops))
            if self.serial_loops and not is_aligned(indices, own):
                self.memory.ordering.may_overlap_itself(buffer)
            return self.memory.store(self._site(buffer, indices), value, self.conditions)
        if not _is_alike(buffer):
            return views.write(self, buffer, self.memory.offset(self._site(buffer, indices), INT32), value)
        value = value if buffer.dtype is root.dtype else emit.reinterpret(value, root.dtype)
        lanes = self.lanes if root.space == "local" else ()
        try:
            self.registers.write(buffer, indices, value, emit.all_of(self.conditions), lanes)
        except Irregular:
            if root.space != "local":
                self._needs_memory(root)
            if self.vector_loops:
                self._needs_order(self.vector_loops[-1][0])
            flat = Buffer((root.size,), root.dtype, "local", root=root)
            offset = emit.tile(self.memory.offset(self._site(buffer, indices), INT32))
            if offset.bounds[1] >= 0 and offset.bounds[0] < root.size:
                self.registers.write(flat, [offset], value, emit.all_of(self.conditions), lanes)

    def atomic(self, node: Op, used: bool) -> Value:
        name, order, buffer = node.detail
        value, *indices = (self.evaluate(arg) for arg in node.args)
        return self.update(name, order, buffer, indices, value, self.space, used)

    def update(
        self, name: str, order: str, buffer: Buffer, indices: Sequence[Value], value: Value, axes: Axes, used: bool
    ) -> Value:
        """An atomic for each point of `axes`."""
        if buffer.space == "local":
            raise ValueError(f"an atomic needs global or shared memory, and `{buffer.name}` is local")
        if self._in_registers(buffer, indices):
            self._needs_memory(buffer.root)
        site = self._site(buffer, indices)
        return self.memory.atomic(name, order, site, value, self.conditions, axes, used)

    def truth(self, value: Value) -> Tile:
        """Whether `value` holds wherever the current statement runs."""
        emit = self.emit
        return emit.tile(emit.select(emit.all_of(self.conditions), emit.cast(value, BOOL), emit.number(1, BOOL)))
