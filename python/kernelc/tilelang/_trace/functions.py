"""`T.prim_func` and `T.macro`."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ...language._errors import CompilationError, KernelError, Place, UnsupportedLanguageConstruct
from .buffers import Buffer, element
from .dtypes import FLOAT32, dtype
from .expressions import Const, PrimExpr, Size, Var, Vector, expression, walk
from .recorder import Recorder, Variable, active, recorder
from .rewrite import rewritten, traceable
from .scope import Scope
from .statements import Trace

#: A tensor, a scalar, or None for an argument that the function never declares and so ignores.
Parameter = Buffer | Var | None


class Ref:
    """As a macro parameter's annotation: it is the caller's variable or element, not a copy of the value."""


class PrimFunc:
    """A traced function: its parameters, and the kernels that it launches."""

    def __init__(self, name: str, params: Mapping[str, Parameter], traced: Recorder) -> None:
        self.__name__ = name
        self._params, self._body, self._workspace = dict(params), traced.body, traced.workspace
        self._refusal = traced.refusal
        self.attrs: dict[str, Any] = {
            "global_symbol": name,
            "tilelang_pass_configs": traced.pass_configs,
            "tilelang_compile_flags": traced.compile_flags,
        }

    @property
    def params(self) -> list[Parameter]:
        return list(self._params.values())

    @property
    def buffer_map(self) -> dict[Any, Buffer]:
        return {param: param for param in self.params if isinstance(param, Buffer)}

    def with_attr(self, name: str, value: Any) -> PrimFunc:
        result = copy.copy(self)
        result.attrs = {**self.attrs, name: value}
        return result

    def script(self, **options: Any) -> str:
        """The tile IR of its kernels."""
        from .._lower import lower

        return "\n".join(str(kernel.function) for kernel in lower(self, fast_math=False).kernels)

    def show(self, **options: Any) -> None:
        print(self.script())

    def __repr__(self) -> str:
        params = (repr(param) if isinstance(param, Buffer) else name for name, param in self._params.items())
        return f"<PrimFunc {self.__name__}({', '.join(params)})>"


def located(error: Exception, trace: Trace) -> KernelError:
    if isinstance(error, KernelError):
        return error
    if isinstance(error, RecursionError):
        return CompilationError("macros, branches or expressions nest too deep for Python's recursion limit", trace)
    kind = UnsupportedLanguageConstruct if isinstance(error, NotImplementedError) else CompilationError
    return kind(f"there is no key {error}" if isinstance(error, KeyError) else str(error) or repr(error), trace)


def _heading(function: Callable[..., Any]) -> Place:
    return function.__code__.co_filename, function.__name__, function.__code__.co_firstlineno, 0


@contextmanager
def _calling(function: Callable[..., Any]) -> Iterator[Scope]:
    traced, code = recorder(), function.__code__
    traced.places.append(_heading(function))
    try:
        yield Scope(traced, code.co_filename, function.__name__)
    except (
        TypeError,
        ValueError,
        LookupError,
        NameError,
        AttributeError,
        ArithmeticError,
        NotImplementedError,
        RecursionError,
    ) as error:
        raise located(error, tuple(traced.places)) from None if isinstance(error, RecursionError) else error
    finally:
        traced.places.pop()


class _Declared(Exception):
    """Stops a trace that has found all of the parameters' types."""


class _Undeclared:
    """An argument before the body declares its type. All that can be asked of it is whether it is None."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        raise AttributeError(f"`{self._name}` has no `{attribute}` before its type is declared")

    def __repr__(self) -> str:
        return f"`{self._name}`, whose type has not been declared"


class Tracing:
    """One run of a function. `params` are its run-time parameters, None for those whose type its body declares."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Mapping[str, Any],
        params: dict[str, Parameter],
        constants: dict[str, Any] | None = None,
    ) -> None:
        self._function, self._arguments, self._params = function, {**arguments, **params}, params
        for name in params:
            if params[name] is None and arguments[name] is not None:
                self._arguments[name] = _Undeclared(name)
        self._traced = Recorder()
        self._traced.constants = constants

    def parameters(self) -> tuple[dict[str, Parameter], CompilationError | None]:
        """Runs only until every parameter has its type, or until an error."""
        self._traced.is_preliminary = True
        try:
            with suppress(_Declared):
                self._run()
        except CompilationError as error:
            return self._params, error
        return self._params, None

    def finish(self) -> PrimFunc:
        result, traced, name, params = self._run(), self._traced, self._function.__name__, self._params
        self._check_sizes()
        returned = list(result) if isinstance(result, tuple | list) else [result]
        if traced.refusal is not None or not (traced.outputs or any(isinstance(part, Buffer) for part in returned)):
            return PrimFunc(name, params, traced)
        if sorted(map(id, returned)) != sorted(map(id, traced.outputs)):
            message = f"{name} must return the tensors that it makes with T.empty, and no more"
            raise CompilationError(message, [_heading(self._function)])
        for at, output in enumerate(returned):
            params[output.name if output.name and output.name not in params else f"output {at}"] = output
        return PrimFunc(name, params, traced).with_attr("tilelang_out_idx", list(range(-len(returned), 0)))

    def _check_sizes(self) -> None:
        known = {id(param) for param in self._params.values()}
        for buffer in (param for param in self._params.values() if isinstance(param, Buffer)):
            for node in walk(*map(expression, (*buffer.shape, *buffer.strides))):
                if type(node) is Var and id(node) not in known:
                    message = f"nothing gives the size `{node}` of `{buffer.name}` a value: make it with T.dynamic"
                    raise CompilationError(message, [_heading(self._function)])

    def _declare(self, name: str, annotation: Any) -> Parameter:
        self._params[name] = parameter(name, annotation)
        if self._params[name] is None:
            raise TypeError(f"`{name}` must be declared with T.Tensor(...) or a dtype, not {annotation!r}")
        if self._traced.is_preliminary and all(param is not None for param in self._params.values()):
            raise _Declared
        return self._params[name]

    def _run(self) -> Any:
        token = active.set(self._traced)
        try:
            with _calling(self._function) as scope:
                declared = rewritten(self._function.__code__).declared
                scope.declarations.update({name: functools.partial(self._declare, name) for name in declared})
                for name, value in self._arguments.items():
                    scope.bindings.assign(name, value)
                return traceable(self._function)(scope, **self._arguments)
        except UnsupportedLanguageConstruct as error:
            # A library may define kernels that its user never runs.
            self._traced.refusal = error
            return None
        finally:
            active.reset(token)


def annotations_of(function: Callable[..., Any], around: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters' annotations. `around` has the names where it was defined, for those that are strings."""

    def value(annotation: Any) -> Any:
        if not isinstance(annotation, str) or isinstance(annotation, dtype):
            return annotation
        try:
            return eval(annotation, {**function.__globals__, **around})
        except NameError:
            return annotation

    return {name: value(annotation) for name, annotation in function.__annotations__.items() if name != "return"}


def parameter(name: str, annotation: Any) -> Parameter:
    """The run-time parameter that an annotation describes, if it describes one."""
    annotation = getattr(annotation, "_parameter_type", annotation)
    if isinstance(annotation, Buffer):
        buffer = Buffer(annotation.shape, annotation.dtype, "global", annotation.strides)
        buffer.name = name
        return buffer
    if isinstance(annotation, Size):
        return annotation
    if isinstance(annotation, dtype | Var):
        return Var(name, annotation if isinstance(annotation, dtype) else annotation.dtype)
    return None


def prim_func(func: Callable[..., Any] | None = None, *, generator: bool = False, private: bool = False) -> Any:
    """Traces a function whose parameters are annotated with `T.Tensor(...)` or a dtype.

    With `generator`, it gives a function that traces on each call; the tensors among that call's arguments, defaults
    and annotations are the parameters.
    """
    around = sys._getframe(1).f_locals

    def decorate(function: Callable[..., Any]) -> Any:
        signature, annotations = inspect.signature(function), annotations_of(function, around)

        @functools.wraps(function)
        def generate(*args: Any, **kwargs: Any) -> PrimFunc:
            bound = signature.bind_partial(*args, **kwargs)
            bound.apply_defaults()
            arguments, declared = {}, rewritten(function.__code__).declared
            for name in signature.parameters:
                annotation = annotations.get(name)
                if annotation is int or annotation is float or annotation is bool:
                    annotation = None if generator else dtype(annotation)
                is_declared = name in declared or parameter(name, annotation) is not None
                if name not in bound.arguments and not is_declared:
                    message = f"annotate the parameter `{name}` with T.Tensor(...) or a dtype"
                    raise CompilationError(message, [_heading(function)])
                is_given = name in bound.arguments and (generator or not is_declared)
                arguments[name] = bound.arguments[name] if is_given else annotation
            params = {name: parameter(name, given) for name, given in arguments.items()}
            params = {name: param for name, param in params.items() if param is not None or name in declared}
            return Tracing(function, arguments, params).finish()

        return generate if generator else generate()

    return decorate if func is None else decorate(func)


def _is_reference(annotation: Any) -> bool:
    """`T.Var` is the older name of `T.Ref`."""
    return annotation is Ref or annotation is Var or str(annotation).endswith((".Ref", "T.Var"))


class Macro:
    """A function that is inlined where a traced function calls it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._signature = function, inspect.signature(function)
        annotations = function.__annotations__.items()
        self._references = {name for name, type in annotations if _is_reference(type)}
        functools.update_wrapper(self, function)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        with _calling(self._function) as scope:
            arguments = {name: self._pass(scope, name, value) for name, value in bound.arguments.items()}
            result = traceable(self._function)(scope, **arguments)
            return scope.recorder.snapshot(result) if isinstance(result, Variable) else scope.freeze(result)

    def _pass(self, scope: Scope, name: str, value: Any) -> Any:
        if name in self._references and isinstance(value, Vector):
            raise NotImplementedError(f"`{name}` is a T.Ref, which cannot be a vector")
        if name in self._references and isinstance(value, PrimExpr):
            target = element(value)
            if target is None:
                raise TypeError(f"`{name}` is a T.Ref, so it takes a variable or an element of a buffer")
            value = Variable(target.buffer, tuple(map(scope.recorder.snapshot, target.indices)))
        elif isinstance(value, Variable):
            value = scope.recorder.snapshot(value, name)
        elif isinstance(value, float):
            value = Const(value, FLOAT32)
        return scope.rebind(name, value)


def macro(func: Callable[..., Any] | None = None, *, hygienic: bool = True) -> Any:
    """Makes a function callable from traced ones, with its own names. Scalars are passed by value."""
    return Macro if func is None else Macro(func)
