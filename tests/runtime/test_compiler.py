"""A cache with a missing or damaged kernel, in a process of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from solvers.kernels.energy import cheapest_labels
from solvers.runtime import compiler
from solvers.runtime.cache import cache_folder
from solvers.runtime.jit import KERNELS

SCRIPT = """
import numpy as np
from solvers.model.build.assemble import assemble
from solvers.model.build.unary import SiteCosts
from solvers.runtime.compiler import KernelNotReady, compile_kernels, load_on_demand

model = assemble(SiteCosts(np.array([3.0, 1.0, 0.0, 2.0]), (2,), 2))
load_on_demand()
print(model.energy(np.array([0, 1])))
try:
    model.first_guess()
except KernelNotReady as missing:
    print(missing.is_over)
    compile_kernels(lambda done, total: print(f"{done}/{total}"))
    print(missing.is_over, *model.first_guess())
"""


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 3] ^= 1
    file.write_bytes(content)


DAMAGE = {
    "a flipped bit": ("nbc", flip_a_bit),
    "an empty index": ("nbi", lambda file: file.write_bytes(b"")),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_only_the_calls_that_need_a_damaged_kernel_wait_and_it_is_compiled_again(tmp_path, damage):
    for folder in {cache_folder(kernel.__module__) for kernel in KERNELS}:
        shutil.copytree(folder, tmp_path / folder.name)
    suffix, spoil = DAMAGE[damage]
    (file,) = (tmp_path / cache_folder(cheapest_labels.__module__).name).glob(f"*.cheapest_labels-*.{suffix}")
    spoil(file)
    environment = os.environ | {"LABELFIELD_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == ["5.0", "False", "0/1", "1/1", "True", "1", "0"], done.stderr


def test_the_kernels_that_come_first_are_those_of_a_small_chain():
    script = """
from solvers.runtime import compiler
from tests.support.oracle import solve

compiler.load_on_demand()
solve({"graph": {"type": "chain"}, "unary": {"costs": [[5, 2], [2, 4]]}, "pairwise": {"type": "potts"}})
print(*(name.rpartition(".")[2] for name in compiler._loaded))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert sorted(done.stdout.split()) == sorted(compiler._FIRST), done.stderr
