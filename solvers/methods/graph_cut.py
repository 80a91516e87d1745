"""Two labels with submodular costs, as one minimum cut (Greig, Porteous and Seheult 1989; Kolmogorov and Zabih 2004).

Exact, in float64, which holds integer costs exactly. Time is close to linear in the sites on pictures and volumes.
"""

from dataclasses import dataclass

import numpy as np

from solvers.algorithms.cuts import best_mix, cut_memory
from solvers.algorithms.gathering import is_scattered, on_gathered_copy, sampled_edges
from solvers.algorithms.passing.units import edge_range
from solvers.engine.progress import Progress, Steps
from solvers.engine.run import Run
from solvers.engine.solver import Requirement, Solver
from solvers.kernels.cuts.moves import is_submodular
from solvers.kernels.terms import COST_TYPES, TABLE
from solvers.model.kinds import PAIRWISE_MODELS
from solvers.model.model import Model, fact

# Gathering a scattered graph for a single cut pays if it has this many edges, and a flow of this share of the leans.
_FEWEST_GATHERED_EDGES, _MUCH_FLOW = 250_000, 0.3


@fact
def _objection(model: Model) -> str | None:
    if model.labels > 2:
        return "a site has more than two labels"
    pairwise, weights = model.terms.pairwise, model.terms.graph.weights
    attracts = (
        pairwise.kind != TABLE and not len(pairwise.table_starts) and min(pairwise.weight, weights.min(initial=0)) >= 0
    )
    return None if attracts or is_submodular(model.terms) else "an edge is not submodular: it favours unequal labels"


def _moves_much_flow(model: Model) -> bool:
    """Judged by a sample of an edge list: the weight between sites that lean opposite ways, against all leans."""
    sample, unary = sampled_edges(model), model.terms.unary
    costs = unary.data.view(COST_TYPES[unary.cost_type]).reshape(model.sites, -1)[sample.ends].astype(float)
    with np.errstate(invalid="ignore"):
        leans = np.nan_to_num(costs[..., -1] - costs[..., 0])
    is_border = (leans[:, 0] < 0) != (leans[:, 1] < 0)
    border = model.edge_count * float(np.mean(is_border * np.abs(sample.weights)))
    return border * edge_range(model).spread > _MUCH_FLOW * model.sites * float(np.median(np.abs(leans)))


def gathering_pays(model: Model) -> bool:
    return model.edge_count >= _FEWEST_GATHERED_EDGES and is_scattered(model) and _moves_much_flow(model)


@dataclass(frozen=True)
class GraphCut(Solver):
    name = "graph_cut"
    summary = "One minimum cut, for two labels whose edges favour agreement."
    guarantee = "The optimum."
    takes = PAIRWISE_MODELS
    requires = (Requirement("two labels and submodular edges", _objection),)

    def memory(self, model: Model, run: Run) -> int:
        return cut_memory(model) + 4 * model.sites

    def steps(self, model: Model, run: Run) -> Steps:
        if gathering_pays(model):
            return on_gathered_copy(model, run, lambda each: self._cut(each, run))
        return self._cut(model, run)

    def _cut(self, model: Model, run: Run) -> Steps:
        zeros = np.zeros(model.sites, np.int32)
        last_labels = model.label_counts - 1 if len(model.terms.unary.starts) else model.labels - 1
        labeling = best_mix(model, run, zeros, np.add(zeros, last_labels, dtype=np.int32, casting="unsafe"))
        if labeling is None:
            yield Progress(1, np.inf, zeros, proved=True)
        else:
            yield Progress(1, model.energy(labeling), labeling, proved=True)
