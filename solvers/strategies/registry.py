"""The list of solvers. The catalogue, the option schemas and the test matrix all come from it."""

from solvers.engine.solver import Solver
from solvers.methods import METHODS
from solvers.strategies.auto import Auto
from solvers.strategies.exact import Exact

_LISTED: tuple[type[Solver], ...] = (Auto, *METHODS, Exact)
SOLVERS = {solver.name: solver for solver in _LISTED}
