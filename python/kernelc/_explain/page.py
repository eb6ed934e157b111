"""Reports as one HTML page. Every text goes through `escape`, and the script reads only numbers and labels."""

import base64
import hashlib
import json
import keyword
import re
from collections.abc import Iterator, Sequence
from html import escape
from importlib import resources

from .report import Excerpt, Note, Place, Remark, Report, size

_TOKENS = re.compile(r"""(?P<comment>\#.*)|(?P<string>"[^"]*"|'[^']*')|(?P<word>[^\W\d]\w*)|(?P<number>\d[\w.]*)|.""")
_VIEWER = """<aside id="viewer" hidden>
<header><h2></h2><div role="group" aria-label="Colour by">colour by
<button data-mode="thread">thread</button><button data-mode="warp">warp</button>
<button data-mode="lane">lane</button><button data-mode="register">register</button></div></header>
<div id="pictures"></div>
<p class="help">Point at an element to see all that its thread holds, and click to keep the close-up there.
It numbers the threads, and a dark line surrounds what one instruction moves.</p>
</aside>"""


def render(reports: Sequence[Report]) -> str:
    style, script = (resources.files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    sections = "\n".join(part for index, report in enumerate(reports) for part in _Section(report, index).parts())
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'">
<title>{escape(", ".join(report.name for report in reports))} · kernelc explain</title>
<style>{style}</style>
</head>
<body>
<main>
{sections}
</main>
{_VIEWER}
<script>{script}</script>
</body>
</html>
"""


def _prose(text: str) -> str:
    return re.sub(r"`([^`]*)`", r"<code>\1</code>", escape(text))


def _highlighted(line: str) -> str:
    def span(token: re.Match[str]) -> str:
        kind = "keyword" if keyword.iskeyword(token[0]) else token.lastgroup
        return escape(token[0]) if kind in (None, "word") else f'<span class="{kind}">{escape(token[0])}</span>'

    return _TOKENS.sub(span, line)


class _Section:
    """One kernel's part of the page."""

    def __init__(self, report: Report, index: int) -> None:
        self.report = report
        self.home = report.excerpts[0].file if report.excerpts else ""
        self.anchors = {
            Place(excerpt.file, line): f"k{index}-{number}-{line}"
            for number, excerpt in enumerate(report.excerpts)
            for line in excerpt.lines
        }

    def parts(self) -> Iterator[str]:
        report = self.report
        yield f"<section><h1>{escape(report.name)} <small>{escape(report.arch)}</small></h1>"
        yield '<dl class="figures">'
        for label, value, detail, costly in report.figures:
            yield f'<div class="{"costly" * costly}"><dt>{label}</dt><dd><b>{value}</b> {detail}</dd></div>'
        yield "</dl>"
        yield from self._shared_memory()
        yield self._notes([*report.notes, *self._worth_a_look()], self.home)
        for excerpt in report.excerpts:
            yield from self._excerpt(excerpt)
        yield "</section>"

    def _link(self, place: Place | None, file: str) -> str:
        if place is None:
            return ""
        text = escape(place.seen_from(file))
        return f' (<a href="#{self.anchors[place]}">{text}</a>)' if place in self.anchors else f" ({text})"

    def _worth_a_look(self) -> Iterator[Note]:
        for excerpt in self.report.excerpts:
            for line, remarks in sorted(excerpt.remarks.items()):
                if kinds := dict.fromkeys(remark.kind for remark in remarks if remark.grade == "costly"):
                    yield Note("look at", f"the {' and the '.join(kinds)}", Place(excerpt.file, line))

    def _shared_memory(self) -> Iterator[str]:
        """Buffers that are never live together share addresses, and so take rows of their own."""
        buffers, ends = self.report.buffers, list[int]()
        if not buffers:
            return
        total = max(buffer.start + buffer.bytes for buffer in buffers)
        yield '<details class="shared"><summary>shared memory<span class="bar">'
        for index, (start, length, purpose, _) in enumerate(buffers):
            row = next((row for row, end in enumerate(ends) if end <= start), len(ends))
            ends[row : row + 1] = [start + length]
            box = f"grid-row:{row + 1};margin-left:{start / total:.3%};width:{length / total:.3%};--n:{index}"
            label = f"{_prose(purpose)}, {size(length)}" if length > total / 10 else ""
            yield f'<span style="{box}" title="{escape(purpose)}: {size(length)}">{label}</span>'
        yield "</span></summary><ul>"
        for index, (start, length, purpose, place) in enumerate(buffers):
            link = self._link(place, self.home)
            yield f'<li style="--n:{index}">{size(length)} at {start}: {_prose(purpose)}{link}</li>'
        yield "</ul></details>"

    def _notes(self, notes: Sequence[Note], file: str) -> str:
        rows, previous = [], None
        for label, text, place, advice in notes:
            hint = f'<span class="advice">{_prose(advice)}</span>' if advice else ""
            rows.append(
                f"<dt>{escape(label) * (label != previous)}</dt><dd>{_prose(text)}{self._link(place, file)}{hint}</dd>"
            )
            previous = label
        return f'<dl class="notes">{"".join(rows)}</dl>' if rows else ""

    def _excerpt(self, excerpt: Excerpt) -> Iterator[str]:
        yield f"<article><h2>{escape(excerpt.name)} <small>{escape(excerpt.path)}</small></h2>"
        for number, line in excerpt.lines.items():
            anchor = self.anchors[Place(excerpt.file, number)]
            yield f'<div class="line" id="{anchor}"><i>{number}</i><pre>{_highlighted(line)}</pre></div>'
            for remark in excerpt.remarks.get(number, ()):
                yield self._remark(remark, excerpt.file, number)
        yield "</article>"

    def _remark(self, remark: Remark, file: str, line: int) -> str:
        data = {"title": f"{remark.kind} on line {line}", "pictures": remark.pictures}
        drawn = f' tabindex="0" data-drawing="{escape(json.dumps(data))}"' if remark.pictures else ""
        subject = ", ".join(filter(None, (remark.subject, remark.occurrences(file))))
        return (
            f'<div class="remark {remark.grade}"{drawn}><p><b class="kind">{remark.kind}</b>'
            f'<strong>{_prose(remark.outcome)}</strong><span class="subject">{_prose(subject)}</span></p>'
            f"{self._notes(remark.notes, file)}</div>"
        )
