"""`python -m kernelc explain`."""

import argparse
import sys
from pathlib import Path

from . import _export
from ._compile_command import add_kernel_arguments, reporting, request_of
from .runtime import KernelInterface


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_kernel_arguments(parser, "sm_90 (the default), sm_80, or another GPU")
    parser.add_argument("-o", "--output", type=Path, metavar="PATH", help="a file to write: a page if it ends in .html")


def run(args: argparse.Namespace) -> None:
    from ._explain import Explanation

    args.target = args.target or ["sm_90"]
    with reporting():
        request = request_of(args)
        if len(request.targets) > 1 or len(request.variants) > 1 or not request.targets[0].startswith("sm_"):
            raise ValueError("explain takes one GPU target, such as sm_90, and at most one variant")
        tilelang = not isinstance(request.kernel, str | KernelInterface)
        explanation = Explanation(_export.compiled(request), tilelang)
        if args.output is None:
            print(str(explanation).encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))
        else:
            text = explanation.html() if args.output.suffix.lower() in (".html", ".htm") else f"{explanation}\n"
            args.output.write_text(text, encoding="utf-8")
