"""A report as plain text."""

import textwrap
from collections.abc import Iterator

from .report import Note, Report, size

_WIDTH = 120
_MARKS = {"best": "+", "plain": "-", "costly": "!"}


def render(report: Report) -> str:
    # Source text must not reach a terminal as control codes.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in _lines(report))


def _lines(report: Report) -> Iterator[str]:
    home = report.excerpts[0].file if report.excerpts else ""
    yield f"{report.name} for {report.arch}"
    for figure in report.figures:
        yield f"  {figure.label}: {figure.value} ({figure.detail})"
        for buffer in report.buffers if figure.label == "shared memory" else ():
            place = f" ({buffer.place.seen_from(home)})" if buffer.place else ""
            yield f"    {size(buffer.bytes)} at {buffer.start}: {buffer.purpose}{place}"
    for note in report.notes:
        yield from _note(note, home, 2)
    for excerpt in (excerpt for excerpt in report.excerpts if excerpt.remarks):
        yield from ("", ", in ".join(filter(None, (excerpt.path, excerpt.name))))
        for number, remarks in sorted(excerpt.remarks.items()):
            yield f"{number:5} | {excerpt.lines[number].strip()}"
            for remark in remarks:
                occurrences = f" ({it})" if (it := remark.occurrences(excerpt.file)) else ""
                yield f"        {_MARKS[remark.grade]} {remark.kind} {remark.subject}: {remark.outcome}{occurrences}"
                for note in remark.notes:
                    yield from _note(note, excerpt.file, 12)


def _note(note: Note, file: str, indent: int) -> Iterator[str]:
    place = f" ({note.place.seen_from(file)})" if note.place else ""
    yield from _wrapped(f"{note.label}: {note.text}{place}", indent)
    if note.advice:
        yield from _wrapped(f"try: {note.advice}", indent + 2)


def _wrapped(text: str, indent: int) -> list[str]:
    first, later = " " * indent, " " * (indent + 4)
    return textwrap.wrap(text, _WIDTH, initial_indent=first, subsequent_indent=later, break_on_hyphens=False)
