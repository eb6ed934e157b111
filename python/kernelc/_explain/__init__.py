"""Explains a kernel that is compiled for a GPU, line by line."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from . import page, text
from .report import Report

if TYPE_CHECKING:
    from ..compiler._build import Code


class Explanation:
    """What the compiler did with each line of a kernel, and why. Its `str` is for a terminal.

    The wording is for people, and changes between releases.
    """

    def __init__(self, codes: Sequence["Code"], tilelang: bool) -> None:
        self._reports = [Report.of(code, tilelang) for code in codes]

    def __repr__(self) -> str:
        return "\n\n".join(map(text.render, self._reports))

    def html(self) -> str:
        """One page that needs no other file, and draws which thread holds which element."""
        return page.render(self._reports)
