"""Signatures and constants, as the command line spells them."""

import ast
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from .. import language
from ..runtime._tensors import type_name

#: As text, `false` would be true.
_WORDS = {"true": True, "false": False, "inf": math.inf, "-inf": -math.inf, "nan": math.nan}


def constant(text: str) -> Any:
    """A Python literal, a dtype such as `tl.float16` or `T.float16`, or else the text itself."""
    prefix, _, name = text.partition(".")
    if prefix == "tl" and isinstance(found := getattr(language, name, None), language.dtype):
        return found
    if prefix == "T":
        from ..tilelang._trace import dtypes

        return dtypes.dtype(name) if name in dtypes.NAMES else text
    if text in _WORDS:
        return _WORDS[text]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _entries(signature: str | Mapping[str, Any] | None, names: Sequence[str]) -> dict[str, Any]:
    """A signature by name. As text it is in order, but for entries of the form `name=type`."""
    if not isinstance(signature, str):
        return dict(signature or {})
    words = [word.strip() for word in re.split(r",(?![^\[]*\])", signature) if word.strip()]
    named = {name.strip(): type.strip() for name, _, type in (word.partition("=") for word in words if "=" in word)}
    rest, ordered = [name for name in names if name not in named], [word for word in words if "=" not in word]
    if len(ordered) > len(rest):
        raise TypeError(f"the signature has too many entries for ({', '.join(names)})")
    return dict(zip(rest, ordered, strict=False)) | named


def parse_signature(
    signature: str | Mapping[str, Any] | None, names: Sequence[str]
) -> tuple[dict[str, Any], dict[str, Any], dict[str, int]]:
    """Its types, its constants, and its marks: the numbers after a colon."""
    types, constants = {}, {}
    marks: dict[str, int] = {}
    for name, entry in _entries(signature, names).items():
        found = re.fullmatch(r"(?:(\*)k?)?(\w+)(?::(\d+))?", entry) if isinstance(entry, str) else None
        if found and (element := type_name(found[2])):
            types[name] = (found[1] or "") + element
            marks |= {name: int(found[3])} if found[3] else {}
        elif not isinstance(entry, str) or entry == "constexpr" or entry.startswith("tensordesc<"):
            types[name] = entry
        elif (value := constant(entry)) is not entry:
            constants[name] = value
        else:
            raise TypeError(f"'{entry}', for '{name}', is neither a type such as *fp16 or i32 nor a constant")
    return types, constants, marks
