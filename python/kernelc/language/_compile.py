"""From a `@jit` function and the types of its arguments to tile IR."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .. import _native
from ._blocks import tensor_descriptor, tensor_descriptor_argument
from ._constexpr import constexpr, tuple_like, unwrap
from ._debugging import StaticAssertionError
from ._dialect import Dialect
from ._errors import CompilationError, CompileTimeAssertionFailure, UnsupportedLanguageConstruct, is_panic, report_panic
from ._session import active
from ._source import JITCallable
from ._tensor import tensor
from ._types import dtype, int32, int64, pointer_type


def build_function(function: JITCallable, arguments: Mapping[str, Any], options: Any) -> Any:
    """Builds a kernel, as a `_native.Function`.

    `arguments` gives each parameter a dtype, a `tensor_descriptor_argument`, a `constexpr`, or a tuple of those. The
    run-time ones become the IR's parameters, in order.
    """
    builder = _native.Builder(function.__name__)
    dialect = Dialect(builder, options)
    token = active.set(dialect)
    try:
        values = {name: _parameter(builder, name, argument) for name, argument in arguments.items()}
        dialect.inline(function, values)
        return builder.finish()
    except CompilationError as error:
        if error.trace or not builder.trace():
            raise
        raise _located(error, dialect) from error
    except Exception as error:
        raise _located(error, dialect) from error
    except BaseException as error:
        if is_panic(error):
            raise report_panic(error, builder.trace(), arguments) from None
        raise
    finally:
        active.reset(token)


def _parameter(builder: Any, name: str, argument: Any) -> Any:
    if isinstance(argument, constexpr):
        return unwrap(argument)
    if isinstance(argument, dtype):
        return tensor(builder.param(name, argument._ir), argument)
    if isinstance(argument, tensor_descriptor_argument):
        rank = len(argument.block_shape)
        base = _parameter(builder, name, pointer_type(argument.dtype))
        shape = _parameter(builder, f"{name}.shape", (int32,) * rank)
        strides = _parameter(builder, f"{name}.strides", (int64,) * (rank - 1))
        return tensor_descriptor(base, shape, (*strides, 1), tuple(argument.block_shape), argument.padding)
    if isinstance(argument, tuple):
        return tuple_like(argument, (_parameter(builder, f"{name}.{at}", item) for at, item in enumerate(argument)))
    raise TypeError(f"the parameter `{name}` needs a dtype or a constexpr, not {argument!r}")


def _located(error: Exception, dialect: Dialect) -> CompilationError:
    kind = CompilationError
    if isinstance(error, StaticAssertionError):
        kind = CompileTimeAssertionFailure
    elif isinstance(error, NotImplementedError):
        kind = UnsupportedLanguageConstruct
    message = str(error) if str(error) and not isinstance(error, KeyError) else repr(error)
    trace = dialect.builder.trace()
    if len(trace) != len(dialect.stack):
        return kind(message, trace)
    return kind(
        message, trace, [function.line_text(place[2]) for function, place in zip(dialect.stack, trace, strict=True)]
    )
