"""Random functions with mixed types and shapes, loops, early exits and calls. Python runs each one on a NumPy model."""

import runpy
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
import tile_model
import torch
from tile_model import DTYPES, Tile
from tiles import check

import kernelc
import kernelc.language as tl

NAMES = {dtype: f"tl.{name}" for name, dtype in DTYPES.items()}
OPERATORS = [*"++--**%&|^<>", "//", "<=", "==", "!="]
MODEL = {"tl": tile_model.tl, "range": tile_model.counting, "kernelc": SimpleNamespace(jit=lambda function: function)}
PRELUDE = """
@kernelc.jit
def whole(x):
    return tl.where(tl.abs(x) < 100, tl.abs(x), 3)
"""


def indented(lines):
    return [f"    {line}" for line in lines]


class Writer:
    """Types an expression by evaluating it in the model. A scope maps each name to a sample of its value."""

    def __init__(self, rng):
        self.rng, self.count, self.callee = rng, 0, None
        rows, columns = rng.choice([2, 3, 8]), rng.choice([2, 5, 32])
        shapes = [(), (), (), (columns,), (rows, 1), (rows, columns), (rows, columns)]
        dtypes = [*rng.sample(list(DTYPES.values()), 4), DTYPES["int32"]]
        self.params = {name: Tile(np.ones(rng.choice(shapes), rng.choice(dtypes))) for name in "abcd"}
        self.params["n"] = tile_model.strong(1)
        self.globals = dict(MODEL)
        exec(PRELUDE, self.globals)

    def value(self, text, scope):
        return eval(text, self.globals, scope)

    def expression(self, scope, depth=2):
        rng = self.rng
        while depth > 0:
            x, y = self.expression(scope, depth - 1), self.expression(scope, depth - rng.randint(1, 2))
            number, axis = rng.choice([0, 1, 2, 3, 7, -1, -5, 100, 200, 70000, 0.5, -2.25, True]), rng.choice([0, -1])
            pair = rng.sample([x, y if rng.random() < 0.6 else f"({number})"], 2)
            forms = [
                *[f"({pair[0]} {rng.choice(OPERATORS)} {pair[1]})"] * 8,
                f"({x} {rng.choice(['<<', '>>'])} {rng.choice([1, 3, 9, 33])})",
                f"({rng.choice('-~')}{x})",
                f"tl.{rng.choice(['minimum', 'maximum'])}({pair[0]}, {pair[1]})",
                f"tl.where({self.expression(scope, 0)} > 1, {pair[0]}, {pair[1]})",
                f"tl.{rng.choice(['sum', 'max'])}({x}, {axis}, keep_dims={rng.random() < 0.5})",
                f"tl.{rng.choice(['cumsum', 'flip'])}({x}, {axis})",
                self.converted(x, rng.choice(list(NAMES)), scope),
            ]
            text = rng.choice(forms)
            if text.startswith(("tl.sum", "tl.max(", "tl.cumsum", "tl.flip")) and not self.value(x, scope).shape:
                continue
            try:
                if self.value(text, scope).data.size <= 256:
                    return text
            except (TypeError, ValueError):
                continue
        return rng.choice(list(scope))

    def converted(self, text, dtype, scope):
        own = self.value(text, scope).dtype
        # A float that does not fit an integer type converts as the target likes.
        return (
            text if own == dtype else f"{'whole' * (own.kind == 'f' and dtype.kind in 'iu')}({text}).to({NAMES[dtype]})"
        )

    def like(self, model, scope, depth=2):
        """An expression with the type and shape of `model`."""
        text = self.expression(scope, depth)
        while (shape := self.value(text, scope).shape) != model.shape:
            if len(shape) <= len(model.shape) and all(
                n in (1, m) for n, m in zip(shape[::-1], model.shape[::-1], strict=False)
            ):
                text = f"tl.broadcast_to({text}, {model.shape})"
            else:
                text = f"tl.sum({self.converted(text, DTYPES['int32'], scope)}, 0, keep_dims=False)"
        return self.converted(text, model.dtype, scope)

    def scalar(self, scope):
        return self.like(self.params["n"], scope, self.rng.randint(0, 1))

    def condition(self, scope):
        tests = [f"{self.scalar(scope)} & {self.rng.choice([1, 2, 3])} == 0" for _ in range(2)]
        return self.rng.choice(["{}", "{}", "not {}", "{} and {}", "{} or {}"]).format(*tests)

    def block(self, scope, depth, in_loop):
        scope = dict(scope)
        return [line for _ in range(self.rng.randint(1, 3)) for line in self.statement(scope, depth, in_loop)]

    def statement(self, scope, depth, in_loop):
        rng, self.count = self.rng, self.count + 1
        name, everything = rng.choice([name for name in scope if name[0] != "i"]), ", ".join(self.params)
        new, index = f"v{self.count}", f"i{self.count}"
        match rng.randrange(12 if depth else 7):
            case 0:
                text = self.expression(scope, 3)
                scope[new] = self.value(text, scope)
                typed = f"{new}.dtype == {NAMES[scope[new].dtype]} and {new}.shape == {scope[new].shape}"
                return [
                    f"{new} = {text}",
                    f"tl.static_assert({typed})",
                    f"{name} = {self.like(scope[name], {new: scope[new]}, 0)}",
                ]
            case 1 if scope[name].dtype.kind != "b":
                return [f"{name} {rng.choice('+-*')}= {self.like(scope[name], scope)}"]
            case 2:
                other = rng.choice(list(self.params))
                return [f"{name}, {other} = {self.like(scope[name], scope, 1)}, {self.like(scope[other], scope, 0)}"]
            case 3:
                arms = [self.like(scope[name], scope, 1) for _ in range(2)]
                return [f"{name} = {arms[0]} if {self.condition(scope)} else {arms[1]}"]
            case 4 if self.callee:
                return [f"{everything} = {self.callee}({everything})"]
            case 5:
                exit = rng.choice([f"return {everything}", *["break", "continue"] * 2 * in_loop])
                return [f"if {self.condition(scope)}:", *indented([*self.statement(dict(scope), 0, in_loop), exit])]
            case 7 | 8:
                heads = [
                    f"if {self.condition(scope)}:",
                    *rng.choice([[], ["else:"], [f"elif {self.condition(scope)}:", "else:"]]),
                ]
                return [line for head in heads for line in [head, *indented(self.block(scope, depth - 1, in_loop))]]
            case 9 | 10:
                count = f"{self.scalar(scope)} & 3"
                bounds = rng.choice([count, count, "3", f"-1, {count}, 2", f"{count}, 0, -1"])
                if rng.random() < 0.25:
                    return [f"for {index} in tl.static_range(2):", *indented(self.block(scope, depth - 1, True))]
                body = self.block(scope | {index: self.params["n"]}, depth - 1, True)
                return [f"for {index} in range({bounds}):", *indented(body)]
            case 11:
                body = [f"{index} += 1", *self.block(scope | {index: self.params["n"]}, depth - 1, True)]
                return [f"{index} = n * 0", f"while {index} < {self.scalar(scope)} & 3:", *indented(body)]
        return [f"{name} = {self.like(scope[name], scope)}"]

    def function(self, name, depth):
        everything = ", ".join(self.params)
        body = [*self.block(self.params, depth, False), *self.block(self.params, depth, False), f"return {everything}"]
        self.callee = name
        return "\n".join(["@kernelc.jit", f"def {name}({everything}):", *indented(body), ""])


def sample(generator, like):
    spread = generator.choice([3, 300, 2.0**40])
    return np.asarray(generator.normal(0, spread, like.shape)).astype(np.int64).astype(like.dtype)


@pytest.mark.backends("checked", "cpu", "sm_90", "cuda")
@np.errstate(all="ignore")
def test_a_random_function_computes_what_python_does(device, program_seed, tmp_path):
    writer, generator = Writer(Random(program_seed)), np.random.default_rng(program_seed)
    source = "\n".join([PRELUDE, writer.function("helper", 1), writer.function("main", 2)])
    print(source)
    (tmp_path / "random_source.py").write_text(source)
    compiled = runpy.run_path(str(tmp_path / "random_source.py"), {"kernelc": kernelc, "tl": tl})["main"]
    exec(source, writer.globals)
    for _ in range(8):
        inputs = [sample(generator, like) for like in writer.params.values()]
        expected = [torch.tensor(tile.data.copy()) for tile in writer.globals["main"](*map(Tile, inputs))]
        check(device, compiled, list(map(torch.tensor, inputs)), expected, enable_fp_fusion=False)
