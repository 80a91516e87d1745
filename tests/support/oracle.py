"""Slow, literal models and solvers that share no code with the product."""

import itertools
import json
import math
from dataclasses import dataclass, field

import numpy as np

from app.operations.call import Call
from app.operations.memory import MemoryAccount
from app.operations.solve import prepare
from app.schemas.common import validated
from app.schemas.request import SolveRequest
from app.settings import Settings
from app.translation.payload import Payload
from app.translation.results import dumps

SETTINGS = Settings()


def listed(value):
    """`value` with its NumPy arrays as nested lists."""
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


def new_call():
    return Call(Payload(b"", {}), SETTINGS, MemoryAccount(SETTINGS.max_memory))


def task_for(model, solver="auto", **more):
    request = validated(SolveRequest, listed({"model": model, "solver": solver, **more}))
    return prepare(request, new_call())


def solve(model, solver="auto", **more):
    """The product's result, without the detour through HTTP."""
    return json.loads(dumps(task_for(model, solver, **more).result()))


@dataclass
class Reference:
    """A model as a plain list of terms."""

    unary: list
    factors: list
    evidence: dict = field(default_factory=dict)

    def request(self):
        return {
            "labels": [len(row) for row in self.unary],
            "unary": {"costs": self.unary},
            "factors": [{"sites": list(sites), "costs": table} for sites, table in self.factors],
            "evidence": {str(site): label for site, label in self.evidence.items()},
        }

    def energy(self, labeling):
        x = np.ravel(labeling).tolist()
        assert all(x[site] == label for site, label in self.evidence.items())
        assert all(0 <= label < len(row) for row, label in zip(self.unary, x, strict=True))
        terms = [row[label] for row, label in zip(self.unary, x, strict=True)]
        return math.fsum(terms + [table[tuple(x[site] for site in sites)] for sites, table in self.factors])

    def energies(self):
        """The energy of every labeling, with one axis per site."""
        labels = np.indices([len(row) for row in self.unary], sparse=True)
        terms = [np.asarray(row, float)[labels[site]] for site, row in enumerate(self.unary)]
        terms += [table[tuple(labels[site] for site in sites)] for sites, table in self.factors]
        return sum(terms + [np.where(labels[site] == label, 0, np.inf) for site, label in self.evidence.items()])

    def neighbours(self, site):
        return {other for sites, _ in self.factors if site in sites for other in sites} - {site}

    def local(self, x, site):
        """None in `x` is an uncommitted site."""
        costs = np.array(self.unary[site], float)
        for sites, table in self.factors:
            if site in sites and all(x[other] is not None for other in sites if other != site):
                costs += table[tuple(slice(None) if other == site else x[other] for other in sites)]
        return costs

    def stability(self, x, site):
        if site in self.evidence:
            return math.inf
        costs = self.local(x, site).tolist()
        if x[site] is None:
            rival, held = sorted([*costs, math.inf])[:2]
        else:
            held = costs.pop(x[site])
            rival = min(costs, default=math.inf)
        return 0.0 if rival == held else rival - held


def icm(model):
    x = [model.evidence.get(site, int(np.argmin(row))) for site, row in enumerate(model.unary)]
    for iteration in itertools.count(1):
        moved = False
        for site in range(len(x)):
            if model.stability(x, site) < 0:
                x[site], moved = int(model.local(x, site).argmin()), True
        if not moved:
            return x, iteration


def hcf(model, local=False, confidence=None):
    x, threshold = [model.evidence.get(site) for site in range(len(model.unary))], None
    for iteration in itertools.count():
        ranks = {site: (model.stability(x, site), site) for site in range(len(x))}
        ranks = {site: rank for site, rank in ranks.items() if rank[0] < 0} or {
            site: rank for site, rank in ranks.items() if x[site] is None
        }
        if not ranks:
            return x, iteration
        lowest = min(ranks.values())
        if confidence and lowest[0] < 0:
            if threshold is None or lowest[0] > threshold:
                threshold = confidence * lowest[0]
            ranks = {site: rank for site, rank in ranks.items() if rank[0] <= threshold}
        movers = [lowest[1]]
        if local:
            movers = [s for s in ranks if all(ranks[s] < ranks[t] for t in model.neighbours(s) if t in ranks)]
        for site, label in [(site, int(model.local(x, site).argmin())) for site in movers]:
            x[site] = label


def random_costs(rng, shape, forbidden=0.0, whole=True):
    costs = rng.integers(-3, 7, shape) if whole else rng.normal(0, 2, shape)
    return np.where(rng.random(shape) < forbidden, np.inf, costs)


def random_model(seed, sites, *, order=2, cliques=2.0, forest=False, forbidden=0.0, whole=True, most_labels=4):
    """With whole costs, ties are common and sums are exact."""
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, most_labels + 1, sites)
    if forest:
        scopes, site = [], 1
        while site < sites:
            new = list(range(site, min(sites, site + rng.integers(1, order))))
            scopes += [[rng.integers(site), *new]] * rng.choice(3, p=[0.15, 0.7, 0.15])
            site += len(new)
    else:
        scopes = [rng.choice(sites, rng.integers(2, order + 1), replace=False) for _ in range(int(cliques * sites))]
    scopes = [tuple(rng.permutation(scope).tolist()) for scope in scopes]
    pinned = int(rng.integers(sites))
    return Reference(
        [random_costs(rng, count, forbidden, whole) for count in counts],
        [(scope, random_costs(rng, counts[list(scope)], forbidden, whole)) for scope in scopes],
        {pinned: int(rng.integers(counts[pinned]))} if rng.random() < 0.3 else {},
    )


def table_of(pairwise, labels):
    if pairwise["type"] == "table":
        return np.array(pairwise["costs"], float)
    distance = abs(np.subtract.outer(range(labels), range(labels)))
    shape = {"potts": distance > 0, "linear": distance, "quadratic": distance**2}[pairwise["type"]]
    return pairwise.get("weight", 1) * np.minimum(shape, pairwise.get("cap", np.inf))


def grid_edges(shape, diagonals=False):
    """Pairs of neighbouring sites, and the step between them."""
    cells = list(np.ndindex(shape))
    for (first, a), (second, b) in itertools.combinations(enumerate(cells), 2):
        step = np.subtract(b, a)
        if (abs(step).max() if diagonals else abs(step).sum()) == 1:
            yield first, second, step


def check_claims(result, model, optimum=None):
    """The energy is the labeling's, and the status and the bound are true."""
    optimum = model.energies().min() if optimum is None else optimum
    slack = 1e-12 * (1 + abs(optimum)) if optimum < math.inf else 0
    if result["labeling"] is None:
        assert result["status"] == "unknown" or (result["status"], optimum) == ("infeasible", math.inf)
    else:
        assert math.isclose(result["energy"], model.energy(result["labeling"]), rel_tol=1e-12, abs_tol=1e-12)
        assert result["status"] == "feasible" or result["energy"] <= optimum + 1e6 * slack
    if result["lower_bound"] is not None:
        assert float(result["lower_bound"]) <= optimum + slack
