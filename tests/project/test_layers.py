"""The folders are layers: each imports only from those before it, and the listing shows no more than that."""

import ast
import graphlib
import sys
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = [
    "solvers",  # its loose modules
    "solvers.runtime",
    "solvers.kernels",
    "solvers.model",
    "solvers.engine",
    "solvers.algorithms",
    "solvers.methods",
    "solvers.strategies",
    "solvers.live",
    "solvers.learning",
    "app",
    "app.schemas",
    "app.translation",
    "app.operations",
    "app.jobs",
    "app.web",
    "app.cli",
]
HTTP = {"fastapi", "starlette", "uvicorn", "httpx", "multipart"}
PEERS = {"bkgco", "maxflow", "hmmlearn", "dwave", "pydensecrf", "pycrfsuite", "dipy"}


def sources(folder):
    found = sorted((ROOT / folder).rglob("*.py"))
    assert found
    return found


def nodes(path):
    return ast.walk(ast.parse(path.read_text("utf-8")))


def imports(path):
    for node in nodes(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def libraries(folder):
    names = {name.partition(".")[0] for path in sources(folder) for name in imports(path)}
    return names - set(sys.stdlib_module_names)


def rank(module):
    package, _, rest = module.partition(".")
    folder = rest.partition(".")[0]
    return LAYERS.index(f"{package}.{folder}" if folder and (ROOT / package / folder).is_dir() else package)


@pytest.mark.parametrize("package", ["solvers", "app"])
def test_each_layer_imports_only_earlier_ones(package):
    for path in sources(package):
        own = rank(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for name in imports(path):
            if name.startswith(("solvers.", "app.")):
                assert rank(name) <= own, f"{path} imports {name}"


def test_no_folders_within_a_layer_import_each_other():
    uses = {}
    for path in [*sources("solvers"), *sources("app")]:
        own = ".".join(path.relative_to(ROOT).parent.parts[:3])
        for name in imports(path):
            other = ".".join(name.split(".")[:3])
            if own.count(".") == 2 and other != own and (ROOT / other.replace(".", "/")).is_dir():
                uses.setdefault(own, set()).add(other)
    assert len(list(graphlib.TopologicalSorter(uses).static_order())) > 10


@pytest.mark.parametrize("package", ["solvers", "app", "tests"])
def test_few_modules_are_loose(package):
    assert len(list((ROOT / package).glob("*.py"))) <= 5


@pytest.mark.parametrize("folder", ["solvers", "app/schemas", "app/translation", "app/operations", "app/jobs"])
def test_only_the_web_layer_knows_http(folder):
    assert not libraries(folder) & HTTP


def test_each_package_keeps_to_its_libraries():
    assert not (libraries("app") | libraries("solvers")) & {*PEERS, "tests", "benchmarks"}
    assert "numba" not in libraries("app")
    assert libraries("solvers/kernels") <= {"numpy", "numba", "llvmlite", "solvers"}
    assert libraries("client/labelfield_client") <= {"numpy", "httpx", "labelfield_client"}


def test_no_two_classes_share_a_name():
    paths = [*sources("app"), *sources("solvers")]
    names = Counter(node.name.lstrip("_") for path in paths for node in nodes(path) if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
