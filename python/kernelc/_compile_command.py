"""`python -m kernelc compile`, and the arguments that name a kernel for it and for other commands."""

from __future__ import annotations

import argparse
import functools
import importlib
import importlib.util
import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from . import _export, _native, compat
from ._export.signatures import constant
from .errors import CompilationError, KernelError


def _assignment(text: str) -> tuple[str, Any]:
    name, sign, value = text.partition("=")
    if not sign:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not '{text}'")
    return name.strip(), constant(value.strip())


def _variant(text: str) -> dict[str, int]:
    values = dict(_assignment(part) for part in text.split(",") if part.strip())
    if not all(isinstance(value, int) for value in values.values()):
        raise argparse.ArgumentTypeError(f"expected integers, not '{text}'")
    return values


def add_kernel_arguments(parser: argparse.ArgumentParser, targets: str) -> None:
    add = parser.add_argument
    repeated = functools.partial(add, action="append", default=[])
    add("kernel", metavar="FILE:KERNEL", help="a kernel in a Python file or module, or a file of IR text")
    add("-s", "--signature", metavar="TYPES", help="a Triton kernel's types, such as '*fp16, *fp16:16, i32, i32:1'")
    repeated("-D", "--constant", type=_assignment, metavar="NAME=VALUE", help="a constexpr, or a factory's argument")
    repeated("-t", "--target", help=targets)
    repeated(
        "--variant", type=_variant, metavar="NAME=N,...", help="the integers of a launch to compile the best code for"
    )
    add("--num-warps", type=int, metavar="N")
    add("--num-stages", type=int, metavar="N")
    repeated("--option", type=_assignment, metavar="NAME=VALUE", help="another launch option, such as maxnreg=128")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_kernel_arguments(parser, "cpu (the default), sm_80, sm_90, ..., x86-64, x86-64-v2 to -v4, or aarch64")
    add = parser.add_argument
    add("--grid", metavar="FORMULA", help="for a bundle to compute a Triton kernel's grid: 'cdiv(M, BM), cdiv(N, BN)'")
    add("--emit", choices=["bundle", *_export.STAGES], help="what to write; by default, what the output's suffix says")
    add("-o", "--output", type=Path, metavar="PATH", help="by default KERNEL.kcb, or standard output for a stage")


def _import_file(path: Path) -> ModuleType | None:
    """`None` unless the path is named like a Python file. One in a package may import the rest of that package."""
    if not ((spec := importlib.util.spec_from_file_location(path.stem, path)) and spec.loader):
        return None
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    root, packages = path.resolve().parent, list[str]()
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, packages = root.parent, [root.name, *packages]
    # A package may import much that its kernels do not need, so it is left alone unless the file asks for it.
    if packages and re.search(rb"(?m)^\s*from\s+\.", path.read_bytes()):
        sys.path.insert(0, str(root))
        return importlib.import_module(".".join([*packages, path.stem]).removesuffix(".__init__"))
    sys.path[:] = [str(path.resolve().parent), *sys.path, str(root)]
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    spec.loader.exec_module(module)
    return module


def _read_ir(path: str) -> str:
    """The parser has only text, so its errors get the file's name here."""
    text = Path(path).read_text(encoding="utf-8", errors="replace")
    try:
        _native.parameters_of_ir(text)
    except CompilationError as error:
        trace = [(path, "the IR", *place[2:]) if place[0] == "<ir>" else place for place in error.trace]
        raise CompilationError(error.error_message, trace) from None
    return text


def _load(place: str) -> Any:
    """The kernel, or IR text. A file runs as a module, with kernelc standing in for Triton and TileLang."""
    if place.endswith(".ir"):
        return _read_ir(place)
    source, _, name = place.rpartition(":")
    if not source or not name:
        raise ValueError(f"expected FILE:KERNEL, MODULE:KERNEL or FILE.ir, not '{place}'")
    compat.install()
    sys.argv = [source]
    module = _import_file(Path(source)) or importlib.import_module(source)
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise ValueError(f"{source} has nothing named '{name}'") from None


def request_of(args: argparse.Namespace) -> _export.Request:
    counts = {name: count for name in ("num_warps", "num_stages") if (count := getattr(args, name)) is not None}
    targets = [name.strip() for names in args.target for name in names.split(",")] or ["cpu"]
    grid, options = getattr(args, "grid", None), dict(args.option) | counts
    return _export.Request(
        _load(args.kernel), args.signature, dict(args.constant), targets, grid, args.variant, options
    )


@contextmanager
def reporting() -> Iterator[None]:
    """Ends the program with a refusal's cause, and no traceback."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"kernelc: warning: {message}", file=sys.stderr)
            yield
    except KernelError as error:
        sys.exit(f"kernelc: {error}")
    except (ImportError, KeyError, OSError, OverflowError, TypeError, ValueError) as error:
        packages = {
            frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in traceback.walk_tb(error.__traceback__)
        }
        if packages - {"kernelc", *sys.stdlib_module_names}:
            # It came through the user's own code, whose lines a traceback shows.
            raise
        sys.exit(f"kernelc: {error.args[0] if isinstance(error, KeyError) else error}")


def run(args: argparse.Namespace) -> None:
    with reporting():
        request = request_of(args)
        if args.output is None and args.emit not in (None, "bundle"):
            if _export.STAGES[args.emit][0] is None:
                raise ValueError(f"the stage {args.emit} is not text, so it needs --output")
            contents, variants = _export.stage(request, args.emit)
            sys.stdout.buffer.write(b"\n".join(contents))
            sys.stderr.writelines(f"  {variant}\n" for variant in variants)
            return
        name = Path(args.kernel).stem if isinstance(request.kernel, str) else args.kernel.rpartition(":")[2]
        paths, variants = _export.write(request, args.output or Path(f"{name}.kcb"), args.emit)
    print(*(f"  {variant}" for variant in variants), f"wrote {', '.join(map(str, paths))}", sep="\n")
