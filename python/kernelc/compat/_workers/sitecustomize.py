"""Python imports this at start-up in the children of a process that called `kernelc.compat.install()`."""

import importlib.machinery
import importlib.util
import json
import os
import sys


def _install() -> None:
    arguments = os.environ.get("_KERNELC_INSTALL")
    # The child may be another Python altogether, which is left as it is.
    if arguments and importlib.util.find_spec("kernelc"):
        from kernelc.compat import install

        install(**json.loads(arguments))


def _run_the_hidden_sitecustomize() -> None:
    others = [path for path in sys.path if path != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["sitecustomize"])


_install()
_run_the_hidden_sitecustomize()
