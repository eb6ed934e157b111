"""A launch never runs code that was built from a variable's earlier value, however the kernel reaches it."""

import dataclasses
import functools
import math
import types

import pytest
import torch

import kernelc
import kernelc.language as tl

LEVEL = tl.constexpr(1)
level = 1
table = {"level": 1}
settings, other_settings = types.ModuleType("settings"), types.ModuleType("other_settings")
settings.LEVEL, other_settings.LEVEL = tl.constexpr(1), tl.constexpr(2)
rounded, rounded_early = tl.floor, math.floor


@kernelc.jit
def get_level():
    return LEVEL


class Base:
    LEVEL = tl.constexpr(1)

    @classmethod
    def read(cls):
        return cls.LEVEL


class Namespace(Base):
    get = staticmethod(get_level)


@tl.core._aggregate
class Record:
    offset: tl.tensor

    @kernelc.jit
    def get(self):
        return self.offset + LEVEL


@dataclasses.dataclass(eq=False)
class Choice:
    function: object = get_level
    level: int = 1


@kernelc.jit
def call(function: tl.constexpr = get_level):
    return function()


@kernelc.constexpr_function
def from_module():
    return settings.LEVEL


@kernelc.constexpr_function
def from_generator():
    return sum(level for _ in "a")


@kernelc.constexpr_function
def from_table():
    return table["level"]


from_partial = functools.partial(lambda factor: factor * level, 1)


@kernelc.jit
def read(out, way: tl.constexpr, choice: tl.constexpr):
    if way == "inherited":
        value = Namespace.LEVEL
    elif way == "class method":
        value = Namespace.read()
    elif way == "static method":
        value = Namespace.get()
    elif way == "aggregate":
        value = Record(tl.program_id(0)).get()
    elif way == "default":
        value = call()
    elif way == "function in an argument":
        value = choice.function()
    elif way == "field of an argument":
        value = choice.level
    elif way == "module":
        value = settings.LEVEL
    elif way == "module in Python":
        value = from_module()
    elif way == "generator":
        value = from_generator()
    elif way == "table":
        value = from_table()
    elif way == "partial":
        value = from_partial()
    elif way == "alias":
        value = rounded(tl.full((), 1.5, tl.float32))
    else:
        value = rounded_early(1.5)
    tl.store(out, value)


CHOICE, TWO = Choice(), tl.constexpr(2)
CHANGES = {
    "inherited": (Base, "LEVEL", TWO),
    "class method": (Namespace, "LEVEL", TWO),
    "static method": (globals(), "LEVEL", TWO),
    "aggregate": (globals(), "LEVEL", TWO),
    "default": (globals(), "LEVEL", TWO),
    "function in an argument": (globals(), "LEVEL", TWO),
    "field of an argument": (CHOICE, "level", 2),
    "module": (globals(), "settings", other_settings),
    "module in Python": (settings, "LEVEL", TWO),
    "generator": (globals(), "level", 2),
    "table": (table, "level", 2),
    "partial": (globals(), "level", 2),
    "alias": (globals(), "rounded", tl.ceil),
    "alias of Python's": (globals(), "rounded_early", math.ceil),
}


@pytest.mark.parametrize("way", CHANGES)
def test_a_change_takes_effect_and_nothing_else_builds_again(monkeypatch, way):
    out, (holder, name, value) = torch.zeros(1), CHANGES[way]
    first = read[(1,)](out, way, CHOICE)
    assert read[(1,)](out, way, CHOICE) is first and out.item() == 1
    (monkeypatch.setitem if isinstance(holder, dict) else monkeypatch.setattr)(holder, name, value)
    read[(1,)](out, way, CHOICE)
    assert out.item() == 2


def test_what_no_kernel_names_is_no_dependency(monkeypatch):
    out = torch.zeros(1)
    first = read[(1,)](out, "table", CHOICE)
    for holder in table, vars(settings), vars(CHOICE):
        monkeypatch.setitem(holder, "steps", 1)
    assert read[(1,)](out, "table", CHOICE) is first


@pytest.mark.parametrize("kind, text, other", [(int, "1000", 1001), (float, "0.0", -0.0)])
def test_the_same_number_assigned_again_builds_nothing(kind, text, other):
    out, choice = torch.ones(1), Choice(level=kind(text))
    first = read[(1,)](out, "field of an argument", choice)
    choice.level = kind(text)
    assert read[(1,)](out, "field of an argument", choice) is first
    choice.level = other
    read[(1,)](out, "field of an argument", choice)
    assert repr(out.item()) == repr(float(other))
