"""Errors that point into a kernel's source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

#: A file, a function, a line from 1 and a column from 0.
Place = tuple[str, str, int, int]

_SHOWN_AT_EACH_END = 4


class KernelError(Exception):
    """The base of every error that kernelc raises about a kernel."""


class CompilationError(KernelError):
    """A mistake in a kernel.

    `trace` is the chain of inlined calls, outermost first. `lines` holds the text at each of its places, and is read
    from the files if it is not given.
    """

    def __init__(self, message: str, trace: Sequence[Place] = (), lines: Sequence[str] | None = None) -> None:
        if lines is None:
            import linecache

            lines = [linecache.getline(file, line) for file, _, line, _ in trace]
        self.error_message = message
        self.trace = list(trace)
        self.lines = [line.rstrip() for line in lines]
        super().__init__(self._render())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.error_message, self.trace, self.lines)

    def _render(self) -> str:
        if not self.trace:
            return self.error_message
        frames = [_excerpt(place, text) for place, text in zip(self.trace, self.lines, strict=True)]
        hidden = len(frames) - 2 * _SHOWN_AT_EACH_END
        if hidden > 1:
            frames[_SHOWN_AT_EACH_END:-_SHOWN_AT_EACH_END] = [f"  ... {hidden} more calls ..."]
        file, _, line, column = self.trace[-1]
        return "\n".join([f"{file}:{line}:{column + 1}: {self.error_message}", *frames])


class CompileTimeAssertionFailure(CompilationError):
    """A `static_assert` failed."""


class UnsupportedLanguageConstruct(CompilationError):
    """The kernel uses a part of Python that kernels lack."""


def is_panic(error: BaseException) -> bool:
    """Whether it is a panic in the native module. PyO3 exports no name for that class."""
    return type(error).__name__ == "PanicException"


def report_panic(panic: BaseException, trace: Sequence[Place], arguments: Any) -> KernelError:
    """The error for a panic at `trace`. There is no IR yet, so the reproducer is the source of the files in `trace`."""
    import contextlib
    import linecache
    import tempfile

    from .. import _native
    from ..errors import InternalError

    notes = f"kernelc {_native.__version__}\n{CompilationError(str(panic), trace)}\n{arguments!r}"
    lines, attachment = [f"# {note}\n" for note in notes.splitlines()], ""
    for file in dict.fromkeys(place[0] for place in trace):
        lines += [f"\n# {file}\n", *linecache.getlines(file)]
    with (
        contextlib.suppress(OSError),
        tempfile.NamedTemporaryFile(prefix="kernelc-", suffix=".txt", delete=False) as saved,
    ):
        saved.write("".join(lines).encode(errors="replace"))
        attachment = f", attaching {saved.name}"
    return InternalError(f"internal error: {panic}\nThis is a fault in kernelc. Please report it{attachment}.")


def _excerpt(place: Place, text: str) -> str:
    file, function, line, column = place
    heading = f'  File "{file}", line {line}, in {function}'
    code = text.lstrip()
    if not code:
        return heading
    before = text[len(text) - len(code) : column]
    return f"{heading}\n    {code}\n    {''.join(map(_blank, before))}^"


def _blank(character: str) -> str:
    """White space that is as wide as `character` on a terminal."""
    import unicodedata

    if character == "\t":
        return character
    if unicodedata.combining(character):
        return ""
    return "  " if unicodedata.east_asian_width(character) in "WF" else " "
