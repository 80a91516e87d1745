"""One file per solver: its options, the models it takes and a generator of progress."""

from solvers.engine.solver import Solver
from solvers.methods.anneal import Anneal
from solvers.methods.bp import Bp
from solvers.methods.dp import Dp
from solvers.methods.elimination import Elimination
from solvers.methods.expansion import Expansion
from solvers.methods.graph_cut import GraphCut
from solvers.methods.hcf import Hcf
from solvers.methods.icm import Icm
from solvers.methods.local_hcf import LocalHcf
from solvers.methods.mean_field import MeanField
from solvers.methods.tree_icm import TreeIcm
from solvers.methods.trws import Trws

METHODS: tuple[type[Solver], ...] = (
    Icm,
    Hcf,
    LocalHcf,
    Dp,
    Anneal,
    GraphCut,
    Expansion,
    Trws,
    TreeIcm,
    Elimination,
    Bp,
    MeanField,
)
