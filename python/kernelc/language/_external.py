"""Elementwise code from elsewhere: inline PTX, libdevice, and functions on scalars."""

from __future__ import annotations

from typing import Any

from ._constexpr import unwrap
from ._convert import as_tensor, elementwise, expand, expand_all, reshaped
from ._many_axes import held_shape
from ._promotion import promote
from ._reductions import reduced
from ._session import current, operation
from ._shapes import concatenated, sliced
from ._tensor import number, static_dtype, static_int, tensor


@operation
def inline_asm_elementwise(asm: str, constraints: str, args: Any, dtype: Any, is_pure: bool, pack: int) -> Any:
    """Runs PTX on `pack` elements of each argument at a time. It gives one tile, or one for each of a tuple of dtypes.

    `constraints` is in LLVM's form, with the outputs first. Elements under 32 bits share a register.
    """
    types = [static_dtype(ty) for ty in (dtype if isinstance(dtype, tuple) else (dtype,))]
    operands = expand_all(*map(as_tensor, args)) if args else []
    shape = operands[0].shape if operands else ()
    fields = {"text": asm, "constraints": constraints, "pack": static_int(pack, "`pack`"), "pure": bool(is_pure)}
    handles = [operand.handle for operand in operands]
    handles = current().builder.emit({"inline_asm": fields}, handles, [(ty._ir, held_shape(shape)) for ty in types])
    results = tuple(tensor(handle, ty, shape) for handle, ty in zip(handles, types, strict=True))
    return results if isinstance(dtype, tuple) else results[0]


@operation
def extern_elementwise(lib_name: str, lib_path: str, args: Any, arg_type_symbol_dict: Any, is_pure: bool) -> tensor:
    """Calls the function of NVIDIA's libdevice that the dictionary gives for the types of `args`."""
    operands = [as_tensor(arg) for arg in args]
    if tuple(operand.dtype for operand in operands) not in arg_type_symbol_dict:
        widest = operands[0]
        for operand in operands[1:]:
            widest, _ = promote(widest, operand)
        operands = [promote(operand, widest)[0] for operand in operands]
    types = tuple(operand.dtype for operand in operands)
    if types not in arg_type_symbol_dict:
        raise TypeError(f"this function is not defined on ({', '.join(map(str, types))})")
    symbol, result = unwrap(arg_type_symbol_dict[types])
    if not symbol.startswith("__nv_"):
        raise NotImplementedError(f"only libdevice's functions can be called, and `{symbol}` is not one")
    return elementwise({"libdevice": {"name": symbol}}, result, *operands)


@operation
def map_elementwise(scalar_fn: Any, *args: Any, pack: int = 1) -> Any:
    """Applies a `@jit` function on scalars, which may branch and loop, to every element.

    The function takes `pack` neighbouring elements of each argument, and returns `pack` for each result.
    """
    tiles, pack = expand_all(*map(as_tensor, args)), static_int(pack, "`pack`")
    shape, count = tiles[0].shape, tiles[0].numel
    if pack < 1 or count % pack:
        raise ValueError(f"`pack` must divide the {count} elements of {tiles[0]}, but it is {pack}")
    if pack == 1:
        results = _mapped(scalar_fn, [reshaped(tile, (*shape, 1)) for tile in tiles])
    else:
        rows = [reshaped(tile, (count // pack, pack)) for tile in tiles]
        results = _mapped(scalar_fn, [sliced(row, 1, lane, 1) for row in rows for lane in range(pack)])
    if len(results) % pack:
        raise TypeError(f"with `pack={pack}` the function must return a multiple of {pack} values, not {len(results)}")
    outputs = []
    for first in range(0, len(results), pack):
        output = results[first]
        for lane in results[first + 1 : first + pack]:
            output = concatenated(*promote(output, lane), 1)
        outputs.append(reshaped(output, shape))
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _mapped(function: Any, columns: list[tensor]) -> tuple[tensor, ...]:
    """Applies `function` to tiles whose last extent is 1.

    The IR runs code on scalars only in the region of a reduction. Reducing two copies of each element runs it there.
    """
    dialect = current()

    def apply(scalars: Any) -> tuple[tensor, ...]:
        result = dialect.call(function, tuple(scalars), {})
        return tuple(map(as_tensor, result if isinstance(result, tuple) else (result,)))

    types = [column.dtype for column in columns]
    samples = apply(map(tensor, dialect.builder.open_region([(ty._ir, ()) for ty in types], False), types))
    dialect.builder.close_region([])
    if any(sample.shape for sample in samples):
        raise TypeError(f"the function of `map_elementwise` must return scalars, not {samples}")
    doubled = (*columns[0].shape[:-1], 2)
    operands = tuple(expand(value, doubled) for value in (*columns, *(number(0, sample.dtype) for sample in samples)))
    inputs = len(columns)
    combined = reduced(operands, -1, lambda *scalars: (*scalars[:inputs], *apply(scalars[:inputs])), keep_dims=True)
    return combined[inputs:]
