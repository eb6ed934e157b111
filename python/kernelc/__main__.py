"""The command line."""

import argparse
import functools
import os
import runpy
import sys
from typing import Any

from . import __version__, _compile_command, _explain_command, compat, knobs

_RUN_USAGE = "python -m kernelc run [--only PACKAGE,...] [--triton-version X] (FILE | -m MODULE) [ARGUMENT ...]"


def _run(words: list[str]) -> None:
    """Only the words before the program are ours, so argparse, which would read the rest too, does not serve."""
    options: dict[str, Any] = {}
    while len(words) > 1 and words[0] in ("--only", "--triton-version"):
        options |= {"only": words[1].split(",")} if words[0] == "--only" else {"triton_version": words[1]}
        words = words[2:]
    is_module = words[:1] == ["-m"]
    words = words[is_module:]
    if not words or words[0].startswith("-"):
        print(f"usage: {_RUN_USAGE}", file=sys.stderr)
        sys.exit(0 if words[:1] in (["-h"], ["--help"]) else 2)
    if not is_module and not os.path.exists(words[0]):
        sys.exit(f"kernelc: there is no file {words[0]}")
    compat.install(**options)
    sys.argv = words
    if is_module:
        runpy.run_module(words[0], run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(words[0]))
    runpy.run_path(words[0], run_name="__main__")


def _cache(action: str) -> None:
    cache = knobs.cache._open()
    if action == "clear":
        try:
            cache.clear()
        except OSError as error:
            sys.exit(f"kernelc: cannot clear {knobs.cache._directory()}: {error}")
    entries, size = cache.usage()
    print(f"{knobs.cache._directory()}: {entries} entries, {size / 2**20:.1f} MiB of {knobs.cache.size_mb} MiB")


def main(words: list[str]) -> None:
    if words[:1] == ["run"]:
        return _run(words[1:])
    # An abbreviation that works today would stop working when a flag is added.
    exact = functools.partial(argparse.ArgumentParser, allow_abbrev=False)
    parser = exact(prog="python -m kernelc")
    parser.add_argument("--version", action="version", version=f"kernelc {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=exact)  # type: ignore[call-overload]
    commands.add_parser("run", help="run a program with kernelc standing in for Triton and TileLang")
    cache = commands.add_parser("cache", help="show or clear the disk cache")
    cache.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    cache.set_defaults(command=lambda args: _cache(args.action))
    compiling = commands.add_parser("compile", help="compile a kernel ahead of time, into a bundle or one stage")
    _compile_command.add_arguments(compiling)
    compiling.set_defaults(command=_compile_command.run)
    explaining = commands.add_parser("explain", help="say what the GPU back end does with each line of a kernel")
    _explain_command.add_arguments(explaining)
    explaining.set_defaults(command=_explain_command.run)
    args = parser.parse_args(words)
    args.command(args)


if __name__ == "__main__":
    main(sys.argv[1:])
