"""A live model in this process, beside a plain record of what it should be."""

import copy
import json

import numpy as np

from app.operations.live import make_live
from app.schemas.common import validated
from app.schemas.live import ChangeRequest
from app.schemas.request import SolveRequest
from app.translation.payload import parse_document
from app.translation.results import dumps
from tests.support.requests import ask, call_for


def _checked(schema, document, memory=None):
    call = call_for(document, memory)
    return validated(schema, parse_document(call.payload, call.memory.reserve)), call


class Kept:
    """`labeling` follows the lists of changed sites alone. `model` follows the changes, if its costs are an array."""

    def __init__(self, model, **options):
        self.model = copy.deepcopy(model)
        self.live, result = make_live(*_checked(SolveRequest, {"model": model, **options}))
        self.result = json.loads(dumps(result))
        self.labeling = None if self.result["labeling"] is None else np.array(self.result["labeling"])

    def send(self, changes=None, memory=None, **options):
        request, call = _checked(ChangeRequest, {"changes": changes, **options}, memory)
        call.memory.reserved += self.live.size
        self.result = json.loads(dumps(self.live.change(request, call)))
        return self.result

    def solve(self, changes=None, **options):
        result = self.send(changes, labeling="changed", **options)
        self._record(changes or {})
        if result["changed"] is not None:
            sites, labels = np.array(result["changed"]["sites"], int), result["changed"]["labels"]
            if self.labeling is None:
                self.labeling = np.full(self.shape, -1)
            assert (np.diff(sites) > 0).all()
            assert (self.labeling.flat[sites] != labels).all()
            self.labeling.flat[sites] = labels
        return result

    @property
    def shape(self):
        return self.model["unary"]["costs"].shape[:-1]

    def _record(self, changes):
        model = self.model
        if evidence := changes.get("evidence"):
            model.setdefault("evidence", np.full(self.shape, -1)).flat[evidence["sites"]] = evidence["labels"]
        if unary := changes.get("unary"):
            costs = model["unary"]["costs"] = model["unary"]["costs"].astype(float)
            rows = costs.reshape(-1, costs.shape[-1])
            if "sites" in unary:
                rows[unary["sites"]] = unary["costs"]
            else:
                costs[...] = unary["costs"]
        if pairwise := changes.get("pairwise"):
            model["pairwise"] |= pairwise

    def cold(self, **options):
        return ask(self.model, **options)


def stroke(rng, shape, longest=6):
    """The flat sites of a random box."""
    corner = [rng.integers(size) for size in shape]
    box = tuple(slice(start, start + rng.integers(1, longest + 1)) for start in corner)
    return np.arange(np.prod(shape)).reshape(shape)[box].ravel()


def random_changes(rng, kept, draw_costs, longest=6):
    """Mostly small ones, which put evidence and huge costs in and take them out again."""
    labels, sites = kept.model["unary"]["costs"].shape[-1], stroke(rng, kept.shape, longest)
    rows, label = draw_costs((len(sites), labels)), int(rng.integers(labels))
    match rng.choice(8, p=[0.2, 0.15, 0.25, 0.2, 0.08, 0.06, 0.03, 0.03]):
        case 0:
            return {"evidence": {"sites": sites, "labels": np.full(len(sites), label)}}
        case 1:
            return {"evidence": {"sites": stroke(rng, kept.shape, 3 * longest), "labels": -1}}
        case 2:
            return {"unary": {"sites": sites, "costs": rows}}
        case 3:
            rows[:, np.arange(labels) != label] = rng.choice([1e9, 1e30, 1e200, np.inf])
        case 4:
            rows[:, label] = rng.choice([-1e9, -1e30])
        case 5:
            rows[:] = 1e30
        case 6:
            whole = draw_costs((*kept.shape, labels))
            return {"unary": {"costs": whole}, "evidence": {"sites": np.arange(whole.size // labels), "labels": -1}}
        case 7 if "weight" in kept.model["pairwise"]:
            return {"pairwise": {"weight": abs(float(draw_costs(())))}}
    # Evidence on a label that is now forbidden would leave most of a long sequence infeasible.
    return {"unary": {"sites": sites, "costs": rows}, "evidence": {"sites": sites, "labels": -1}}
