"""Makes `import triton` and `import tilelang` give kernelc."""

import builtins
import importlib
import importlib.util
import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any

from . import _torch

__all__ = ["install"]

_PACKAGES = {"triton": "kernelc", "tilelang": "kernelc.tilelang"}
_NOT_TRITON = ("kernelc.compat", "kernelc.tilelang", "kernelc.__main__")
_TILELANG_VERSION = "0.1.16"
_INHERITED = "_KERNELC_INSTALL"
_WORKER_HOOK = os.path.join(os.path.dirname(__file__), "_workers")

_versions: dict[str, str] = {}
_facades: dict[str, ModuleType] = {}
_switched: set[str] = set()
_plain_import = builtins.__import__


def install(only: Iterable[str] | None = None, triton_version: str = "3.6.0") -> None:
    """Switches this process, and the Python processes that it starts, from Triton and TileLang to kernelc.

    With `only`, just the import statements of those packages are switched, and other code keeps the real ones.
    `triton_version` is what `triton.__version__` reports. It raises `RuntimeError` if something that it would switch
    has already been imported.
    """
    if isinstance(only, str):
        raise TypeError(f"only takes a list of packages, such as [{only!r}]")
    packages = None if only is None else set(only)
    is_total = _Finder in sys.meta_path
    for name in () if is_total else _PACKAGES if packages is None else packages - _switched:
        if sys.modules.get(name) is not None and name != "__main__":
            raise RuntimeError(f"{name} is already imported: call kernelc.compat.install() before importing it")
    _versions.update(triton=triton_version, tilelang=_TILELANG_VERSION)
    for name, facade in _facades.items():
        vars(facade)["__version__"] = _versions[name]
    if packages is None and not is_total:
        is_total = True
        sys.meta_path.insert(0, _Finder)
        sys.meta_path.append(_TvmFinder)
        sys.modules["triton"] = _facade("triton")
        # Importing an alias would rebind its name in its parent, where a value may be shadowing the module.
        for name, module in list(sys.modules.items()):
            if name.startswith("kernelc.") and not name.startswith(_NOT_TRITON):
                sys.modules[name.replace("kernelc", "triton", 1)] = module
        _rename_builtins()
        _torch.install()
    elif packages and not is_total:
        global _plain_import
        if not _switched:
            _plain_import, builtins.__import__ = builtins.__import__, _import_for_some
        _switched.update(packages)
    _bequeath({"only": None if is_total else sorted(_switched), "triton_version": triton_version})


def _rename_builtins() -> None:
    """`torch.compile` copies a kernel's source, with imports for only those names that say they are Triton's."""
    for name, module in list(sys.modules.items()):
        if name.startswith("kernelc.language"):
            for value in vars(module).values():
                if isinstance(value, FunctionType) and value.__module__.startswith("kernelc.language"):
                    value.__module__ = value.__module__.replace("kernelc", "triton", 1)


def _bequeath(arguments: Mapping[str, Any]) -> None:
    """Has new Python processes run `_workers/sitecustomize.py`, which repeats the call."""
    os.environ[_INHERITED] = json.dumps(arguments)
    paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path and path != _WORKER_HOOK]
    os.environ["PYTHONPATH"] = os.pathsep.join([_WORKER_HOOK, *paths])
    # Some launchers, PyTorch's among them, make their workers' PYTHONPATH from `sys.path`.
    if _WORKER_HOOK not in sys.path:
        sys.path.insert(1, _WORKER_HOOK)


def _our_name(name: str) -> str | None:
    package, dot, rest = name.partition(".")
    ours = _PACKAGES[package] + dot + rest if package in _PACKAGES else None
    return None if ours and package == "triton" and ours.startswith(_NOT_TRITON) else ours


def _facade(name: str) -> ModuleType:
    """A top-level package differs from ours in its name and version, so it is a module of its own."""
    if name not in _facades:
        ours, facade = importlib.import_module(_PACKAGES[name]), ModuleType(name)
        spec = ModuleSpec(name, None, origin=ours.__file__, is_package=True)
        own = {"__name__": name, "__package__": name, "__spec__": spec, "__path__": [], "__version__": _versions[name]}
        vars(facade).update(vars(ours), **own, __getattr__=lambda attribute: getattr(ours, attribute))
        _facades[name] = facade
    return _facades[name]


class _Finder:
    """Finds and loads each module of the switched packages as an alias of ours."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in _PACKAGES:
            return None
        ours = _our_name(name)
        found = ours and (ours in sys.modules or importlib.util.find_spec(ours))
        if not found and name not in _PACKAGES:
            return None
        return ModuleSpec(name, cls, is_package=True)  # type: ignore[arg-type]

    @staticmethod
    def find_distributions(context: Any) -> list[Any]:
        """Libraries also ask `importlib.metadata` for the version."""
        from importlib.metadata import Distribution

        class StandIn(Distribution):
            def read_text(self, filename: str) -> str | None:
                return f"Name: {context.name}\nVersion: {_versions[context.name]}\n" if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return os.path.join(os.path.dirname(os.path.dirname(__file__)), path)

        return [StandIn()] if context.name in _PACKAGES else []

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(placeholder: ModuleType) -> None:
        name = placeholder.__name__
        sys.modules[name] = _facade(name) if name in _PACKAGES else importlib.import_module(_our_name(name) or name)


class _TvmFinder:
    """TileLang brings a `tvm` with it. This finder comes last, so a real TVM is found first."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_ours = sys.modules.get("tvm") is sys.modules.get("kernelc.tilelang.tvm")
        is_part = is_ours and name.startswith("tvm.") and f"kernelc.tilelang.{name}" in sys.modules
        if is_part or (name == "tvm" and "kernelc.tilelang" in sys.modules):
            return ModuleSpec(name, cls, is_package=True)  # type: ignore[arg-type]
        return None

    create_module = staticmethod(_Finder.create_module)

    @staticmethod
    def exec_module(placeholder: ModuleType) -> None:
        name = placeholder.__name__
        sys.modules[name] = importlib.import_module(f"kernelc.tilelang.{name}")


def _import_for_some(
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    top = name.partition(".")[0]
    if level == 0 and globals and (top in _PACKAGES or top == "tvm"):
        importer = f"{globals.get('__name__')}."
        is_switched = any(importer.startswith(f"{package}.") for package in _switched)
        if is_switched and (ours := _our_name(name)):
            module = _plain_import(ours, globals, locals, fromlist, 0)
            return module if fromlist and name not in _PACKAGES else _facade(top)
        # The stand-in stays out of `sys.modules`, where it would hide the TVM that a real TileLang brings later.
        if is_switched and top == "tvm" and "kernelc.tilelang" in sys.modules and not importlib.util.find_spec(top):
            package = importlib.import_module("kernelc.tilelang.tvm")
            module = _plain_import(f"kernelc.tilelang.{name}", globals, locals, fromlist, 0)
            return module if fromlist else package
    return _plain_import(name, globals, locals, fromlist, level)
