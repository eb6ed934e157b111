"""Random TileLang programs on small integers. Python runs the same text on NumPy arrays, one iteration at a time."""

import contextlib
import itertools
import runpy
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import kernelc.tilelang.language as T
from kernelc import tilelang

THREADS = 32
#: The input's extents. Reads past them give zero.
INPUT = (12, 20)


def indented(lines):
    return [f"    {line}" for line in lines]


class Writer:
    """A scope maps each index to the number of values that it takes, and each other scalar to `None`."""

    def __init__(self, rng):
        self.rng, self.count, self.shapes = rng, 0, {}

    def name(self, letter):
        self.count += 1
        return f"{letter}{self.count}"

    def index(self, extent, scope, readable):
        """An expression below `extent`."""
        rng, name = self.rng, self.rng.choice(list(scope))
        count = scope[name]
        if count is None or rng.random() < 0.1:
            anything = f"({name} + {self.value(scope, readable, 0) if rng.random() < 0.3 else 1}) % {extent}"
            return rng.choice([anything, str(rng.randrange(extent))])
        if count > extent:
            return rng.choice([f"{name} % {extent}", f"{name} // {-(-count // extent)}"])
        step = rng.randint(1, extent // count)
        forms = [name, name, f"{name} + {rng.randint(0, extent - count)}", f"{name} // 2", f"{extent - 1} - {name}"]
        return rng.choice([*forms, f"{name} * {step} + {rng.randrange(step)}"])

    def element(self, buffer, scope, readable):
        shape = [extent + 2 for extent in INPUT] if buffer == "source" else self.shapes[buffer]
        return f"{buffer}[{', '.join(self.index(extent, scope, readable) for extent in shape)}]"

    def value(self, scope, readable, depth=2):
        rng = self.rng
        if depth == 0:
            return (
                rng.choice(list(scope)) if rng.random() < 0.3 else self.element(rng.choice(readable), scope, readable)
            )
        x, y = self.value(scope, readable, depth - 1), self.value(scope, readable, rng.randrange(depth))
        forms = [
            x,
            f"({x} {rng.choice('+-^&')} {y})",
            f"({x} * 3 - {y})",
            f"({x} // {rng.randint(2, 5)})",
            f"T.max({x}, {y})",
        ]
        return rng.choice([*forms, f"({x} if {self.condition(scope, readable)} else {y})"])

    def condition(self, scope, readable):
        rng = self.rng
        tests = [f"{self.value(scope, readable, 0)} % 3 != 1", f"{rng.choice(list(scope))} < {rng.randint(1, 6)}"]
        return rng.choice(["{}", "{}", "not {}", "{} and {}", "{} or {}"]).format(*rng.sample(tests, 2))

    def block(self, simple, scope, readable, depth, in_loop=False):
        """Control flow around statements that `simple` writes for a scope."""
        rng, lines = self.rng, []
        for _ in range(rng.randint(1, 3)):
            kind, index = rng.randrange(10 if depth else 5), self.name("k")
            if kind == 4 and in_loop:
                lines += [f"if {self.condition(scope, readable)}:", f"    {rng.choice(['break', 'continue'])}"]
            elif kind < 6:
                lines += simple(scope)
            elif kind < 8:
                for head in [f"if {self.condition(scope, readable)}:", "else:"][: kind - 5]:
                    lines += [head, *indented(self.block(simple, scope, readable, depth - 1, in_loop))]
            else:
                count = rng.randint(2, 4)
                loops = [f"T.serial({count})", f"T.unroll({count})", f"T.Pipelined({count}, num_stages=2)"]
                loop = rng.choice([*loops, f"T.serial({self.value(scope, readable, 0)} % {count + 1})"])
                body = self.block(simple, scope | {index: count}, readable, depth - 1, True)
                lines += [f"for {index} in {loop}:", *indented(body)]
        return lines

    def region(self, buffer, shape):
        starts = [self.rng.randint(0, whole - part) for whole, part in zip(self.shapes[buffer], shape, strict=True)]
        return f"{buffer}[{', '.join(f'{start}:{start + part}' for start, part in zip(starts, shape, strict=True))}]"

    def parallel(self, scope, target):
        """Each iteration updates an element of its own, and reads only the other buffers."""
        rng, names = self.rng, [self.name("i") for _ in self.shapes[target]]
        counts = [rng.choice([extent, extent, max(extent // 2, 1)]) for extent in self.shapes[target]]
        places = [
            rng.choice([name, f"{name} + {extent - count}", f"{name} * {extent // count}", f"{extent - 1} - {name}"])
            for name, count, extent in zip(names, counts, self.shapes[target], strict=True)
        ]
        own, others = f"{target}[{', '.join(places)}]", ["source", *(name for name in self.shapes if name != target)]

        def update(scope):
            return [f"{own} = ({rng.choice(['', f'{own} * 2 + '])}{self.value(scope, others)}) % 29"]

        scope = scope | dict(zip(names, counts, strict=True))
        body = self.block(update, scope, others, 1) if rng.random() < 0.5 else update(scope)
        return [f"for {', '.join(names)} in T.Parallel({', '.join(map(str, counts))}):", *indented(body)]

    def tile_statement(self, scope):
        rng, (first, second) = self.rng, self.rng.sample(["a", "b", "c"], 2)
        common = [rng.randint(2, min(pair)) for pair in zip(self.shapes[first], self.shapes[second], strict=True)]
        match rng.randrange(10):
            case 0:
                return [f"T.copy({self.region(first, common)}, {self.region(second, common)})"]
            case 1:
                return [f"T.fill({self.region(first, common)}, {rng.choice(list(scope))})"]
            case 2:
                return [f"T.reduce_{rng.choice(['sum', 'max'])}(a, row, dim=1, clear={rng.random() < 0.5})"]
            case 3:
                return [f"T.cumsum({first}, dim={rng.randrange(2)}, reverse={rng.random() < 0.5})"]
            case 4:
                return [f"x = {self.value(scope, ['source', *self.shapes])} % 29"]
        return self.parallel(scope, rng.choice(list(self.shapes)))

    def tile_program(self):
        """The threads work on tiles together."""
        rng, lines = self.rng, ["x = T.alloc_var('int32', init=size)"]
        self.shapes = {name: (rng.choice([2, 4, 6, 8]), rng.choice([4, 5, 8, 16])) for name in "abc"}
        self.shapes["row"] = self.shapes["a"][:1]
        for name, shape in self.shapes.items():
            lines += [f"{name} = T.alloc_{rng.choice(['fragment', 'shared'])}({shape}, 'int32')"]
        for at, name in enumerate("abc"):
            rows, columns = self.shapes[name]
            lines += [f"T.copy(source[{at}:{at + rows}, {at}:{at + columns}], {name})"]
        lines += [
            "T.clear(row)",
            *self.block(self.tile_statement, {"x": None, "size": None}, ["source", *self.shapes], 2),
        ]
        for at, name in enumerate("abc"):
            lines += [f"T.copy({name}, out[{8 * at}:{8 * at + self.shapes[name][0]}, 0:{self.shapes[name][1]}])"]
        return [*lines, f"for i in T.Parallel({self.shapes['row'][0]}):", "    out[24, i] = row[i] + x"]

    def thread_statement(self, scope):
        rng, everything = self.rng, ["source", *self.shapes]
        target, other = rng.sample(list(self.shapes), 2)
        match rng.randrange(5):
            case 0:
                return [f"x = {self.value(scope, everything)} % 29"]
            case 1:
                index, count = self.name("v"), rng.randint(2, self.shapes[target][0])
                value = self.value(scope | {index: count}, ["source", other])
                return [
                    f"for {index} in T.{rng.choice(['vectorized', 'serial'])}({count}):",
                    f"    {target}[{index}] = {value} % 29",
                ]
        return [f"{self.element(target, scope, everything)} = {self.value(scope, everything)} % 29"]

    def thread_program(self):
        """Each thread goes its own way, with buffers of its own."""
        self.shapes = {name: (self.rng.choice([2, 4, 7]),) for name in "ab"}
        lines, ends = (
            ["thread = T.get_thread_binding()", "x = T.alloc_var('int32', init=size)"],
            ["out[thread, 15] = x"],
        )
        for at, (name, [count]) in enumerate(self.shapes.items()):
            lines += [f"{name} = T.alloc_local(({count},), 'int32')", f"T.fill({name}, {at + 1})"]
            ends += [f"for i in T.serial({count}):", f"    out[thread, {7 * at} + i] = {name}[i]"]
        scope = {"thread": THREADS, "x": None, "size": None}
        return [*lines, *self.block(self.thread_statement, scope, ["source", *self.shapes], 2), *ends]


def model(thread):
    """TileLang for one thread, or for all of them where they agree."""

    def reduction(function):
        def reduce(source, target, dim, clear):
            target[:] = function.reduce(source, dim) if clear else function(target, function.reduce(source, dim))

        return reduce

    def cumsum(buffer, dim, reverse):
        view = np.flip(buffer, dim) if reverse else buffer
        view[:] = view.cumsum(dim)

    return SimpleNamespace(
        prim_func=lambda function: function,
        Tensor=lambda *_: None,
        int32=None,
        Kernel=lambda *_, **__: contextlib.nullcontext(),
        **dict.fromkeys(["alloc_fragment", "alloc_shared", "alloc_local"], np.zeros),
        **dict.fromkeys(["serial", "unroll", "vectorized", "Pipelined"], lambda count, num_stages=0: range(count)),
        Parallel=lambda *shape: range(*shape) if len(shape) == 1 else itertools.product(*map(range, shape)),
        alloc_var=lambda _, init: init,
        get_thread_binding=lambda: thread,
        copy=lambda source, target: np.copyto(target, source),
        fill=np.ndarray.fill,
        clear=lambda buffer: buffer.fill(0),
        max=max,
        reduce_sum=reduction(np.add),
        reduce_max=reduction(np.maximum),
        cumsum=cumsum,
    )


@pytest.mark.backends("checked", "cpu", "sm_90", "cuda")
@np.errstate(over="ignore")
def test_a_random_program_computes_what_python_does(device, program_seed, tmp_path):
    writer, per_thread, path = Writer(Random(program_seed)), program_seed % 3 == 0, tmp_path / "random_program.py"
    body = writer.thread_program() if per_thread else writer.tile_program()
    params = f"source: T.Tensor({INPUT}, 'int32'), out: T.Tensor(({THREADS}, 16), 'int32'), size: T.int32"
    lines = [
        "@T.prim_func",
        f"def main({params}):",
        f"    with T.Kernel(1, threads={THREADS}):",
        *indented(indented(body)),
    ]
    path.write_text("\n".join(lines))
    print(path.read_text())
    kernel, code = (
        tilelang.compile(runpy.run_path(str(path), {"T": T})["main"]),
        compile(path.read_text(), path, "exec"),
    )
    for size in range(3):
        source = torch.randint(-9, 20, INPUT, dtype=torch.int32)
        expected = np.full((THREADS, 16), -12345, np.int32)
        out = torch.tensor(expected, device=device)
        for thread in range(THREADS if per_thread else 1):
            exec(code, namespace := {"T": model(thread)})
            namespace["main"](np.pad(source.numpy(), (0, 2)), expected, size)
        kernel(source.to(device), out, size)
        assert out.tolist() == expected.tolist()
