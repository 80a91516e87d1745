"""The kinds of term that a model can have. Each solver declares those it takes, and is refused any other."""

from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from numpy.typing import NDArray

if TYPE_CHECKING:
    from solvers.model.model import Model


class Kind(NamedTuple):
    description: str  # completes "it has ..." and "it takes ..."


DISCRETE = Kind("discrete labels")
CONTINUOUS = Kind("continuous labels")
EDGES = Kind("edges")
FACTORS = Kind("factors of three or more sites")

PAIRWISE_MODELS = frozenset({DISCRETE, EDGES})
FACTOR_GRAPHS = PAIRWISE_MODELS | {FACTORS}


class GlobalTerm:
    """A part of the energy that spans all sites, and so has no place among the cliques of `Model.terms`.

    A subclass brings its own `Kind`, so only the solvers that name that kind ever see it.
    """

    kind: ClassVar[Kind]

    def energy(self, model: "Model", labeling: NDArray[Any]) -> float:
        """What the term adds to the energy of a flat, complete labeling."""
        raise NotImplementedError

    def of_member(self, model: "Model", index: int) -> "GlobalTerm":
        """The term as it applies to one member of a stack. One that holds data per site cuts that to the member's."""
        return self
