"""Where compiled kernels are kept, and which processor they are compiled for."""

import ast
import functools
import hashlib
import importlib.util
import os
import platform
import sys
import tempfile
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
from numba.core.caching import UserProvidedCacheLocator

_PACKAGE = __name__.partition(".")[0]
_ROOT = Path(__file__).parents[__name__.count(".")]
_X86_64_V3 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")
# The stand-in for the cache, if this process made one.
TEMPORARY: list[tempfile.TemporaryDirectory[str]] = []


def _portable_processor() -> str:
    """The best standard instruction set that this machine has. The Docker image holds kernels for each of them."""
    if platform.machine() not in ("x86_64", "AMD64"):
        return "generic"
    features = llvmlite.binding.get_host_cpu_features()
    return "x86-64-v3" if all(map(features.get, _X86_64_V3)) else "x86-64-v2"


if os.environ.get("LABELFIELD_PORTABLE_KERNELS"):
    os.environ.setdefault("NUMBA_CPU_NAME", _portable_processor())
    os.environ.setdefault("NUMBA_CPU_FEATURES", "")
    numba.config.reload_config()


def _source_file(root: Path, module: str) -> Path | None:
    path = root.joinpath(*module.split("."))
    return next((file for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file()), None)


@functools.cache
def _imported_modules(root: Path, module: str) -> frozenset[str]:
    """The modules under `root` that this one imports, however the import is spelt."""
    file = _source_file(root, module)
    assert file is not None
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    names: set[str] = set()
    for statement in ast.parse(file.read_bytes()).body:
        if isinstance(statement, ast.Import):
            names.update(alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            origin = importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)
            # What is imported from a package may be a module itself.
            names.update([origin], (f"{origin}.{alias.name}" for alias in statement.names))
    return frozenset(name for name in names if name.startswith(f"{_PACKAGE}.") and _source_file(root, name))


def source_hash(module: str, root: Path = _ROOT) -> str:
    """Covers `module` and all of our modules that it imports, directly or not.

    Numba itself notices only changes to a kernel's own file, although helpers and constants from others are compiled
    into it.
    """
    found, waiting = {module}, [module]
    while waiting:
        new = _imported_modules(root, waiting.pop()) - found
        found |= new
        waiting += new
    files = filter(None, (_source_file(root, name) for name in sorted(found)))
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


@functools.cache
def _target() -> str:
    """What compiled code depends on, beside its source."""
    name, features = numba.config.CPU_NAME, numba.config.CPU_FEATURES
    if features is None:
        features = llvmlite.binding.get_host_cpu_features().flatten()
    processor = (name or llvmlite.binding.get_host_cpu_name(), features)
    return repr((sys.version_info[:2], numba.__version__, bool(numba.config.BOUNDSCHECK), processor))


def _stand_in() -> Path:
    """A cache for this process and its children, where no other can be written."""
    if "LABELFIELD_SCRATCH_CACHE" not in os.environ:
        TEMPORARY.append(tempfile.TemporaryDirectory(prefix="labelfield-", ignore_cleanup_errors=True))
        os.environ["LABELFIELD_SCRATCH_CACHE"] = TEMPORARY[0].name
    return Path(os.environ["LABELFIELD_SCRATCH_CACHE"])


@functools.cache
def cache_folder(module: str) -> Path:
    """The folder of one kernel module. One that was filled beforehand may be read-only."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    digest = hashlib.sha256((source_hash(module) + _target()).encode()).hexdigest()
    name = f"{module.rpartition('.')[2]}-{digest[:16]}"
    folder = Path(os.environ.get("LABELFIELD_CACHE_DIR") or caches / "labelfield", name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not any(folder.iterdir()):
            tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        folder = _stand_in() / name
        folder.mkdir(parents=True, exist_ok=True)
    return folder


class Locator(UserProvidedCacheLocator):  # type: ignore[misc]
    """Points Numba to `cache_folder`. Its own locators refuse a folder that they cannot write to."""

    def __init__(self, function: Any, file: str) -> None:
        super().__init__(function, file)
        self._module = function.__module__

    @classmethod
    def from_function(cls, function: Any, file: str) -> "Locator | None":
        return cls(function, file) if function.__module__.startswith(f"{_PACKAGE}.") else None

    def get_cache_path(self) -> str:
        return str(cache_folder(self._module))

    def get_source_stamp(self) -> int:
        """The folder's name already covers the source. Numba's stamp, the file's date, changes with each install."""
        return 0


numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.Locator,InTreeCacheLocator,UserWideCacheLocator"
