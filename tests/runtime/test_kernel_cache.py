"""A change to any source that goes into a kernel gives that kernel a new place in the cache."""

import shutil
from pathlib import Path

import pytest

import solvers
from solvers.runtime.cache import source_hash
from solvers.runtime.jit import KERNELS

IMPORTS = [
    "from solvers.far.helper import twice",
    "from solvers.far import helper",
    "import solvers.far.helper",
    "from ..far.helper import (\n    twice,\n)",
    "from solvers.near.between import twice",
]


def tree(root, statement, factor):
    files = {
        "near/loop.py": statement,
        "near/between.py": "from solvers.far.helper import twice",
        "near/unrelated.py": "import math",
        "far/helper.py": f"def twice(x): return {factor} * x",
    }
    for name, text in files.items():
        path = root / "solvers" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return root


@pytest.mark.parametrize("statement", IMPORTS)
def test_a_helper_counts_wherever_it_lives_and_however_it_is_imported(tmp_path, statement):
    before, after = tree(tmp_path / "before", statement, 2), tree(tmp_path / "after", statement, 3)
    assert source_hash("solvers.near.loop", before) != source_hash("solvers.near.loop", after)
    assert source_hash("solvers.near.unrelated", before) == source_hash("solvers.near.unrelated", after)


def test_every_real_kernel_depends_on_the_module_that_compiles_it(tmp_path):
    shutil.copytree(Path(solvers.__file__).parent, tmp_path / "solvers")
    modules = {kernel.__module__ for kernel in KERNELS}
    assert modules
    assert all(source_hash(module, tmp_path) == source_hash(module) for module in modules)
    (jit,) = tmp_path.rglob("jit.py")
    jit.write_text(jit.read_text() + "\nCHANGED = True\n")
    assert all(source_hash(module, tmp_path) != source_hash(module) for module in modules)
