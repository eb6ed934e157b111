"""Compiling ahead of time, for machines that need not be present: one stage of a kernel, or a bundle."""

from __future__ import annotations

import dataclasses
import json
import operator
import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .. import _native, knobs, language
from ..backends.compiler import GPUTarget
from ..compiler._build import Code, _kernel, build_kernel
from ..compiler._options import OPTION_NAMES, SHARED_NAMES, Machine, Options, machine_for, parse_options
from ..compiler.compiler import ASTSource
from ..runtime import JITFunction, KernelInterface
from .plans import Grid, plain_plan
from .signatures import parse_signature

#: Each stage's listing (None for machine code), whether it is only for a GPU or only for a CPU, and its files' suffix.
STAGES: dict[str, tuple[str | None, bool | None, str]] = {
    "ir": ("source", None, ".ir"),
    "tile": ("tile", None, ".tile"),
    "mlir": ("mlir", None, ".mlir"),
    "lowered": ("lowered", None, ".lowered"),
    "llvm": ("llvm", None, ".ll"),
    "ptx": ("assembly", True, ".ptx"),
    "cubin": (None, True, ".cubin"),
    "asm": ("assembly", False, ".s"),
    "object": (None, False, ".o"),
}


class Request(NamedTuple):
    """What to compile: `export`'s arguments."""

    kernel: Any
    signature: str | Mapping[str, Any] | None
    constants: Mapping[str, Any]
    targets: Sequence[str]
    grid: Grid | None
    variants: Sequence[Mapping[str, int]]
    options: Mapping[str, Any]


class _Built(NamedTuple):
    """A call's kernels for one target, before any code is generated."""

    kernels: list[tuple[_native.Kernel, Options]]
    plan: str
    constants: Mapping[str, Any]
    #: What the signature says of each argument: 1 where it is usually one, and otherwise a divisor that it must have.
    marks: Mapping[str, int]


def export(
    kernel: Any,
    output: str | os.PathLike[str],
    *,
    signature: str | Mapping[str, Any] | None = None,
    constants: Mapping[str, Any] | None = None,
    targets: str | Sequence[str] = "cpu",
    grid: Grid | None = None,
    variants: Sequence[Mapping[str, int]] = (),
    emit: str | None = None,
    **options: Any,
) -> list[Path]:
    """Compiles a kernel of either language, or IR text, and gives the paths that it wrote.

    `output` is a bundle such as `softmax.kcb`, which comes with a C header and the C runtime; or one stage, which its
    suffix or `emit` names. A stage for a GPU checks nothing, and is right only for launches like the first variant's.

    `signature` has a Triton kernel's types, `constants` its constexprs or a TileLang factory's
    arguments, and `grid` its grid as a launch would, if the bundle is to compute that. Each of `variants` has the
    integers of a launch that should be as fast as it can be. The other keywords are launch options.
    """
    chosen = [targets] if isinstance(targets, str) else targets
    return write(Request(kernel, signature, constants or {}, chosen, grid, variants, options), Path(output), emit)[0]


def write(request: Request, output: Path, emit: str | None) -> tuple[list[Path], list[str]]:
    """The files, and the descriptions of the variants in them."""
    suffixes = {".kcb": "bundle"} | {suffix: name for name, (_, _, suffix) in STAGES.items()}
    if emit is None and output.suffix not in suffixes:
        raise ValueError(f"{output} does not say what to write: end it in one of {' '.join(suffixes)}, or name a stage")
    if (emit := emit or suffixes[output.suffix]) == "bundle":
        return _write_bundle(request, output)
    contents, variants = stage(request, emit)
    paths = [output.with_stem(f"{output.stem}_{at}") if at else output for at in range(len(contents))]
    output.parent.mkdir(parents=True, exist_ok=True)
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return paths, variants


def _write_bundle(request: Request, output: Path) -> tuple[list[Path], list[str]]:
    if output.suffix != ".kcb":
        raise ValueError(f"a bundle's name ends in .kcb, so it cannot be {output}")
    if not request.targets:
        raise ValueError("a bundle needs a target")
    builds = [_build(request, target, for_bundle=True) for target in request.targets]
    first = builds[0]
    if any(other.plan != first.plan for other in builds):
        raise ValueError("the kernel's launch differs between the targets, so each needs a bundle of its own")
    kernels = [[kernel for kernel, _ in built.kernels] for built in builds]
    examples = _examples(request, first)
    for kernel in kernels[0]:
        if kernel.strides and not any(name in example for example in examples for name in kernel.strides):
            names = ", ".join(kernel.strides)
            advice = "say which are 1, with `:1` in the signature or with a variant, for much faster code"
            warnings.warn(
                f"these arguments are strides, and nothing is assumed of them: {names}; {advice}", stacklevel=4
            )
    multiples = [(name, divisor) for name, divisor in first.marks.items() if divisor != 1]
    constants = [
        (name, str(int(value) if isinstance(value, bool) else value)) for name, value in first.constants.items()
    ]
    constants = [(name, re.sub(r" at 0x\w+", "", text)) for name, text in constants]
    listed = [list(example.items()) for example in examples]
    return _native.write_bundle(output, first.plan, kernels, listed, multiples, constants)


def _examples(request: Request, built: _Built) -> list[dict[str, int]]:
    def bits(name: str, value: int) -> int:
        if not -(2**63) <= (number := operator.index(value)) < 2**64:
            raise ValueError(f"a variant's '{name}' must fit in 64 bits, and {number} does not")
        return (number + 2**63) % 2**64 - 2**63

    ones = {name: 1 for name, mark in built.marks.items() if mark == 1}
    return [ones | {name: bits(name, value) for name, value in like.items()} for like in request.variants or [{}]]


def compiled(request: Request) -> list[Code]:
    """Each kernel's fastest code for the one target, and for the first of the variants."""
    if len(request.targets) != 1:
        raise ValueError(f"only a bundle has several targets: choose one, not {len(request.targets)}")
    built = _build(request, request.targets[0], for_bundle=False)
    example = _examples(request, built)[0]
    if unknown := example.keys() - {name for kernel, _ in built.kernels for name in kernel.param_names}:
        raise ValueError(f"the kernel has no integer or pointer parameter named '{min(unknown)}'")
    return [
        Code(kernel, kernel.variant([example.get(name, 0) % 2**64 for name in kernel.param_names]), options)
        for kernel, options in built.kernels
    ]


def stage(request: Request, name: str) -> tuple[list[bytes], list[str]]:
    """One stage of each of the call's kernels, and what that code needs of a launch."""
    if name not in STAGES:
        raise ValueError(f"there is no stage '{name}': choose bundle, {', '.join(STAGES)}")
    listing, needs_gpu, _ = STAGES[name]
    if any(needs_gpu not in (None, target.startswith("sm_")) for target in request.targets):
        raise ValueError(f"the stage {name} is for a {'GPU target, such as sm_90' if needs_gpu else 'CPU target'}")
    variants = [code.variant for code in compiled(request)]
    contents = [variant.listing(listing).encode() if listing else variant.binary() for variant in variants]
    if not all(contents):
        raise ValueError("no assembler for this GPU was found: install kernelc[cuda], or write the PTX")
    return contents, [] if name == "ir" else [variant.description for variant in variants]


def _machine(target: str) -> Machine:
    """The native module knows the processors' names, and refuses any other."""
    if found := re.fullmatch(r"sm_(\d{2,3})(?:(?<=_90)a)?", target):
        return machine_for(GPUTarget("cuda", int(found[1]), 32))
    return Machine("cpu", processor=target)


def _build(request: Request, target: str, for_bundle: bool) -> _Built:
    if unknown := request.options.keys() - set(OPTION_NAMES):
        raise TypeError(f"there is no option named '{min(unknown)}'")
    knobs.refresh_knobs()
    if knobs._mode.check:
        # What is built for checked mode leaves out guards, since the interpreter reports what they would hide.
        with knobs.runtime.scope():
            knobs.runtime.check = False
            return _build(request, target, for_bundle)

    def options(**own: Any) -> Options:
        parsed = parse_options({**own, **request.options}, _machine(target))
        # Source lines would put this machine's paths in what is shipped.
        return dataclasses.replace(parsed, line_info=parsed.line_info and not for_bundle)

    kernel = request.kernel
    while isinstance(kernel, KernelInterface) and not isinstance(kernel, JITFunction):
        kernel = kernel.fn  # type: ignore[attr-defined]
    if isinstance(kernel, str):
        return _from_ir(kernel, request, options())
    if isinstance(kernel, JITFunction):
        return _from_triton(kernel, request, options)
    return _from_tilelang(kernel, request, options)


def _from_triton(function: JITFunction, request: Request, options: Callable[..., Options]) -> _Built:
    names = [name for name in function.arg_names if name not in request.constants]
    types, constants, marks = parse_signature(request.signature, names)
    annotated = {param.name: param.annotation_type for param in function.params if param.annotation_type}
    constants |= {name: value for name, value in request.options.items() if name in function.arg_names}
    for param in function.params:
        if param.is_constexpr and types.get(param.name, "constexpr") != "constexpr":
            raise TypeError(f"'{param.name}' is a constexpr, so it needs a value and not the type {types[param.name]}")
        if param.name in types and annotated.get(param.name, types[param.name]) != types[param.name]:
            raise TypeError(f"'{param.name}' is annotated as {param.annotation_type}, not {types[param.name]}")
    argument_types = ASTSource(function, annotated | types, constants | dict(request.constants))._types()
    constants = {name: type.value for name, type in argument_types.items() if isinstance(type, language.constexpr)}
    chosen = options(debug=function.debug, **{name: constants[name] for name in SHARED_NAMES if name in constants})
    kernel = build_kernel(function, argument_types, chosen)
    plan = plain_plan(
        function.__name__, dict(zip(kernel.param_names, kernel.types, strict=True)), constants, request.grid
    )
    return _Built([(kernel, chosen)], plan, constants, marks)


def _from_ir(text: str, request: Request, options: Options) -> _Built:
    own = dict(_native.parameters_of_ir(text))
    types, constants, marks = parse_signature(request.signature, list(own))
    if unknown := [*constants, *(types.keys() - own.keys())]:
        raise TypeError(f"the IR has no parameter '{unknown[0]}' of that kind")
    if fixed := request.constants.keys() & own.keys():
        raise TypeError(f"'{min(fixed)}' is a parameter of the IR, so it cannot be made a constant")
    types = own | types
    kernel = _kernel(text, [type.replace("void", "u8") for type in types.values()], [], options)
    return _Built(
        [(kernel, options)], plain_plan(kernel.name, types, request.constants, request.grid), request.constants, marks
    )


def _for_tilelang(constant: Any) -> Any:
    """The languages spell the common dtypes alike."""
    from ..tilelang._trace.dtypes import dtype

    return dtype(constant.codegen_name()) if isinstance(constant, language.dtype) else constant


def _from_tilelang(kernel: Any, request: Request, options: Callable[..., Options]) -> _Built:
    from ..tilelang._kernel import JITKernel
    from ..tilelang._trace.functions import PrimFunc

    if isinstance(kernel, JITKernel | PrimFunc):
        if request.constants:
            raise TypeError(f"{kernel!r} is already traced, so it takes no constants")
    elif callable(kernel):
        arguments = {name: _for_tilelang(value) for name, value in request.constants.items()}
        kernel = getattr(kernel, "compile", kernel)(**arguments)
    if not isinstance(kernel, JITKernel | PrimFunc):
        raise TypeError(f"{request.kernel!r} is neither a kernel nor a function that makes one")
    if request.grid is not None:
        raise TypeError("a TileLang kernel has its own grid")
    kernel = kernel if isinstance(kernel, JITKernel) else JITKernel(kernel)
    plan = kernel._plan()
    own = {param["name"]: param["type_name"] for param in json.loads(plan)["params"]}
    types, constants, marks = parse_signature(request.signature, list(own))
    if wrong := [*constants, *(name for name, type in types.items() if own.get(name) != type)]:
        raise TypeError(f"the signature disagrees about '{wrong[0]}' with the kernel's own, {own}")
    return _Built(kernel._kernels(options), plan, request.constants, marks)
