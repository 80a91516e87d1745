"""Changes to a live model: against PyMaxflow's `reuse_trees` for two labels, and against a cold solve.

A stroke is 9 × 61 pixels, and pins them to a label that its centre does not have. Our time is the whole HTTP call, with
the list of changed sites. PyMaxflow's is changing its graph, solving it again and reading the labeling. Each figure is
the median over the strokes, and the ratio of the totals shows the slow ones.
"""

import statistics
import time
from functools import partial

import maxflow
import numpy as np
from labelfield_client.results import read_result
from PIL import Image
from skimage import data

from benchmarks.cuts import grid, points, volume
from benchmarks.harness import header, ms, multipart, post, row, service, timed

STROKES = 15
# More than all of a site's edges, which is how a pin is put to PyMaxflow.
PINNING = 1e6


def picture(name, zoom, connectivity):
    small = Image.fromarray(getattr(data, name)())
    image = np.array(small.resize((zoom * small.width, zoom * small.height), Image.Resampling.BICUBIC))
    return grid(f"{name} {image.shape[0]} × {image.shape[1]}", image, image.shape[:2], connectivity)


def strokes(scene):
    """The flat sites of each. The first is the one at its centre."""
    rng = np.random.default_rng(0)
    places = np.indices(scene.shape).reshape(len(scene.shape), -1).T if scene.places is None else scene.places
    for centre in rng.integers(len(places), size=STROKES):
        distances = np.abs(places - places[centre])
        near = np.flatnonzero((distances[:, :-1] <= 4).all(axis=1) & (distances[:, -1] <= 30))
        yield np.concatenate([[centre], near[near != centre]])


class Live:
    def __init__(self, client, model, **options):
        self.client, self.options = client, {"arrays": "npy", **options}
        first = post(client, multipart({"model": model, **self.options}), "/v1/models")
        self.path, self.labeling = f"/v1/models/{first['id']}", read_result(first).labeling.ravel()

    def change(self, changes):
        """The seconds that it took, and the result."""
        files = multipart({"changes": changes, "labeling": "changed", **self.options})
        request = self.client.build_request("POST", f"{self.path}/solve", files=files)
        request.read()
        seconds, response = timed(partial(self.client.send, request), 1)
        result = read_result(response.raise_for_status().json())
        self.labeling[result.changed.sites] = result.changed.labels
        return seconds, result

    def cold(self, model):
        seconds, answer = timed(lambda: post(self.client, multipart({"model": model, **self.options})), 1)
        return seconds, read_result(answer)

    def close(self):
        self.client.delete(self.path)


def model_of(scene, labels, weight):
    costs = -np.log(scene.probabilities(labels))
    return {"unary": {"costs": costs}, "graph": scene.graph, "pairwise": {"type": "potts", "weight": weight}}


def against_pymaxflow(client, scene, weight, as_rows):
    model = model_of(scene, 2, weight)
    costs, capacities = model["unary"]["costs"].reshape(-1, 2).astype(float), weight * scene.weights
    graph = maxflow.GraphFloat(len(costs), len(capacities))
    nodes = graph.add_nodes(len(costs))
    graph.add_edges(*map(np.ascontiguousarray, scene.edges.T.astype(np.uint32)), capacities, capacities)
    graph.add_grid_tedges(nodes, costs[:, 1], costs[:, 0])
    graph.maxflow()
    live, ours, theirs, is_free = Live(client, model), [], [], np.ones(len(costs), bool)
    for stroke in strokes(scene):
        label, sites = 1 - int(live.labeling[stroke[0]]), stroke[is_free[stroke]]
        is_free[sites], against = False, np.tile(np.arange(2) != label, (len(sites), 1))
        if as_rows:
            seconds, result = live.change({"unary": {"sites": sites, "costs": np.where(against, 1e30, costs[sites])}})
        else:
            seconds, result = live.change({"evidence": {"sites": sites, "labels": label}})
        started = time.perf_counter()
        graph.add_grid_tedges(nodes[sites], PINNING * against[:, 1], PINNING * against[:, 0])
        graph.mark_grid_nodes(nodes[sites])
        energy = graph.maxflow(reuse_trees=True)
        graph.get_grid_segments(nodes)
        theirs.append(time.perf_counter() - started)
        ours.append(seconds)
        if result.status != "optimal" or abs(result.energy / energy - 1) > 1e-6:
            raise RuntimeError(f"{result} is not PyMaxflow's optimum, {energy}")
    live.close()
    median, peer = statistics.median(ours), statistics.median(theirs)
    return ms(median), ms(peer), f"{peer / median:.1f}", f"{sum(theirs) / sum(ours):.1f}"


def against_cold(client, scene, model, **options):
    """Strokes, then a table with a little noise added, then a weight that is a fifth higher."""
    live, costs = Live(client, model, **options), model["unary"]["costs"]
    evidence, times = np.full(scene.shape, -1, np.int8), []
    for sites in strokes(scene):
        evidence.flat[sites] = label = (int(live.labeling[sites[0]]) + 1) % costs.shape[-1]
        seconds, result = live.change({"evidence": {"sites": sites, "labels": label}})
        times.append(seconds)
    model = model | {"evidence": evidence}
    seconds, cold = live.cold(model)
    cells = [ms(seconds), ms(statistics.median(times)), ms(max(times)), f"{result.energy / cold.energy - 1:+.3%}"]
    changes = [{"unary": {"costs": costs + np.random.default_rng(0).normal(0, 0.05, costs.shape).astype(np.float32)}}]
    if "pairwise" in model:
        changes.append({"pairwise": {"weight": 1.2 * model["pairwise"]["weight"]}})
    cells += [ms(live.change(change)[0]) for change in changes]
    live.close()
    return cells + [""] * (6 - len(cells))


def dense_model(scene, labels):
    image = scene.graph["contrast"]["image"]
    kernels = [{"weight": 3, "sigma_space": 3}, {"weight": 10, "sigma_space": 80, "image": image, "sigma_image": 13}]
    return {"unary": {"costs": -np.log(scene.probabilities(labels))}, "graph": {"type": "grid"}, "dense": kernels}


def run(options):
    cuts = {
        "cut-coffee": (partial(picture, "coffee", 2, 8), [(3, "evidence"), (50, "evidence"), (50, "1e30")]),
        "cut-astronaut": (partial(picture, "astronaut", 2, 8), [(50, "evidence")]),
        "cut-chelsea": (partial(picture, "chelsea", 3, 4), [(10, "evidence")]),
        "cut-volume": (partial(volume, 6), [(3, "evidence")]),
        "cut-points": (points, [(3, "evidence")]),
    }
    others = {
        "cold-cut": (partial(picture, "coffee", 2, 8), "2 labels, Potts 50", partial(model_of, labels=2, weight=50)),
        "cold-weak": (partial(picture, "coffee", 1, 4), "21 labels, Potts 2", partial(model_of, labels=21, weight=2)),
        "cold-strong": (partial(picture, "coffee", 1, 8), "4 labels, Potts 30", partial(model_of, labels=4, weight=30)),
        "cold-points": (points, "8 labels, Potts 2", partial(model_of, labels=8, weight=2)),
        "cold-dense": (partial(picture, "coffee", 1, 4), "4 labels, dense CRF", partial(dense_model, labels=4)),
    }
    with service() as server, server.client() as client:
        header("Two labels", "Potts", "Stroke as", "Ours", "PyMaxflow", "Ratio", "Of totals")
        for name, (make_scene, cases) in cuts.items():
            if options.only in name:
                scene = make_scene()
                for weight, form in cases:
                    row(scene.name, weight, form, *against_pymaxflow(client, scene, weight, as_rows=form == "1e30"))
        print()
        header("Sites", "Model", "Cold", "Stroke", "Slowest", "Energy above cold", "New table", "New weight")
        for name, (make_scene, title, make_model) in others.items():
            if options.only in name:
                scene = make_scene()
                row(scene.name, title, *against_cold(client, scene, make_model(scene)))
