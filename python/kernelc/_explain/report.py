"""The compiler's remarks, joined with the source lines that they are about and with the assembler's figures."""

import ast
import json
import linecache
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from ..compiler._build import Code

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_REGISTERS_PER_QUARTER = 16384
_RESERVED_SHARED_BYTES = 1024
#: Within a line, things are listed in the order in which they usually happen.
_ORDER = ("loop", "load", "conversion", "dot", "reduction", "scan", "atomic", "store")


class Place(NamedTuple):
    file: str
    line: int

    def seen_from(self, file: str) -> str:
        return f"line {self.line}" if file == self.file else f"{os.path.basename(self.file)}:{self.line}"


class Note(NamedTuple):
    label: str
    text: str
    place: Place | None = None
    advice: str | None = None


class Figure(NamedTuple):
    label: str
    value: str
    detail: str
    costly: bool = False


class Buffer(NamedTuple):
    start: int
    bytes: int
    purpose: str
    place: Place | None


@dataclass
class Remark:
    kind: str
    subject: str
    outcome: str
    grade: str
    notes: list[Note]
    pictures: list[dict[str, Any]]
    #: For each op that this is about, the kernel's line that leads to it, if it is in a helper.
    callers: list[Place | None] = field(default_factory=list, compare=False)

    def occurrences(self, file: str) -> str:
        calls = sorted({caller for caller in self.callers if caller})
        times = [f"{len(self.callers)} times"] if len(self.callers) > max(len(calls), 1) else []
        return " ".join(times + [f"from {' and '.join(call.seen_from(file) for call in calls)}"] * bool(calls))


@dataclass
class Excerpt:
    """One function's text."""

    name: str
    file: str
    lines: dict[int, str]
    remarks: dict[int, list[Remark]] = field(default_factory=dict)

    @property
    def path(self) -> str:
        return self.file.removeprefix(os.getcwd() + os.sep)


@dataclass
class Report:
    name: str
    arch: str
    figures: list[Figure]
    notes: list[Note]
    buffers: list[Buffer]
    excerpts: list[Excerpt]

    @staticmethod
    def of(code: "Code", tilelang: bool) -> "Report":
        found = json.loads(code.variant.explanation(tilelang))
        notes = [*_assumptions(code), *map(_note, found["notes"])]
        buffers = [Buffer(it["start"], it["bytes"], it["purpose"], _place(it["trace"])) for it in found["buffers"]]
        figures, advice = _figures(code, found)
        return Report(code.variant.name, found["arch"], figures, notes + advice, buffers, _excerpts(found["remarks"]))


def size(count: int) -> str:
    return f"{count} bytes" if count < 1024 else f"{round(count / 1024, 1):g} KiB"


def _own_frames(trace: list[Any]) -> list[Place]:
    """Without those in the languages' own libraries."""
    return [Place(*frame) for frame in trace if not frame[0].startswith(_PACKAGE)]


def _place(trace: list[Any]) -> Place | None:
    return next(reversed(_own_frames(trace)), None)


def _note(note: dict[str, Any]) -> Note:
    return Note(note["label"], note["text"], _place(note["trace"]), note["advice"])


def _without_repeats(raw: list[dict[str, Any]]) -> list[Note]:
    """Advice that several reasons share comes once, after the last of them."""
    notes = list(dict.fromkeys(map(_note, raw)))
    is_repeated = [any(later.advice == note.advice for later in notes[at + 1 :]) for at, note in enumerate(notes)]
    return [note._replace(advice=None) if repeated else note for note, repeated in zip(notes, is_repeated, strict=True)]


def _assumptions(code: "Code") -> Iterator[Note]:
    groups: dict[tuple[str, str, str], list[str]] = {}
    kernel = code.kernel
    for name, type, (divisor, one, most) in zip(
        kernel.param_names, kernel.types, code.variant.assumptions, strict=True
    ):
        facts = [("is", "are", "1")] if one else [("is", "are", f"at most {most}")] if most else []
        if divisor > 1 and type.startswith("*"):
            facts.append(("starts", "start", f"on {divisor} bytes"))
        elif divisor > 1:
            facts.append(("is a multiple", "are multiples", f"of {divisor}"))
        for fact in facts:
            groups.setdefault(fact, []).append(f"`{name}`")
    if groups:
        parts = (f"{', '.join(names)} {fact[len(names) > 1]} {fact[2]}" for fact, names in groups.items())
        yield Note("assumes", "; ".join(parts))


def _figures(code: "Code", found: dict[str, Any]) -> tuple[list[Figure], list[Note]]:
    variant, limit = code.variant, found["shared_limit"]
    threads, shared, computing = variant.threads, variant.scratch_bytes, found["computing"]
    figures = [Figure("threads", str(threads), f"{computing} compute" if threads > computing else "in a block")]
    if found["stages"] > 1:
        figures.append(Figure("stages", str(found["stages"]), "in the deepest loop"))
    figures.append(Figure("shared memory", size(shared), f"of {size(limit)}"))
    if (resources := variant.resources()) is None:
        text = "registers and spills are the assembler's to say, and none was found"
        return figures, [Note("unknown", text, advice="install kernelc's `cuda` extra, or set `KERNELC_ASSEMBLER`")]
    registers, spilled = resources
    # A warp lives in one quarter of a multiprocessor, and its threads get their registers in eights.
    by_registers = 4 * (_REGISTERS_PER_QUARTER // (32 * 8 * max(-(-registers // 8), 1))) // (threads // 32)
    by_shared = (limit + _RESERVED_SHARED_BYTES) // (shared + _RESERVED_SHARED_BYTES)
    scarce = "registers" if by_registers < by_shared else "shared memory"
    figures += [
        Figure("registers", str(registers), "in a thread"),
        Figure("spills", size(spilled), "in a thread", costly=spilled > 0),
    ]
    # With more room than this, the card's own limits on threads and blocks may come first.
    if (blocks := min(by_registers, by_shared)) * threads <= 1536 and blocks <= 16:
        figures.append(Figure("resident blocks", str(blocks), f"limited by {scarce}"))
    spills = Note(
        "spills", "the assembler ran out of registers, and keeps values in memory", None, "smaller tiles, or more warps"
    )
    return figures, [spills] if spilled else []


def _excerpts(remarks: list[dict[str, Any]]) -> list[Excerpt]:
    """The kernel comes first, and then its helpers."""
    excerpts: list[Excerpt] = []

    def holding(place: Place) -> Excerpt:
        found = next((it for it in excerpts if it.file == place.file and place.line in it.lines), None)
        if found is None:
            excerpts.append(found := _function_at(place))
        return found

    for raw in sorted(remarks, key=lambda raw: _ORDER.index(raw["kind"])):
        frames = _own_frames(raw["trace"]) or [Place("", 0)]
        excerpt = [holding(frame) for frame in frames][-1]
        notes = _without_repeats(raw["notes"])
        remark = Remark(raw["kind"], raw["subject"], raw["outcome"], raw["grade"], notes, raw["pictures"])
        on_line = excerpt.remarks.setdefault(frames[-1].line, [])
        if remark not in on_line:
            on_line.append(remark)
        on_line[on_line.index(remark)].callers.append(frames[0] if len(frames) > 1 else None)
    return excerpts


def _function_at(place: Place) -> Excerpt:
    lines = [line.rstrip().expandtabs() for line in linecache.getlines(place.file)]
    try:
        nodes = list(ast.walk(ast.parse("\n".join(lines))))
    except (SyntaxError, ValueError):
        nodes = []
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    around = [node for node in functions if node.lineno <= place.line <= (node.end_lineno or 0)]
    if not around:
        text = lines[place.line - 1] if 0 < place.line <= len(lines) else "(the source is not available)"
        return Excerpt("", place.file, {place.line: text})
    node = max(around, key=lambda node: node.lineno)
    own = {number: lines[number - 1] for number in range(node.lineno, (node.end_lineno or 0) + 1)}
    dedented = {number: line.removeprefix(" " * node.col_offset) for number, line in own.items()}
    return Excerpt(node.name, place.file, dedented)
