"""Minimum cuts against PyMaxflow, and expansion with and without label costs against GCO.

Our time is the whole HTTP call, from probabilities and a picture. A peer's is building its graph and solving it, from
costs and weights that are already worked out. Expansion is timed until it is within 0.05% of where GCO ends, and GCO
until the end of its first cycle that is.
"""

import itertools
import time
from dataclasses import dataclass

import maxflow
import numpy as np
from bkgco import GCO
from scipy import ndimage, spatial, special
from skimage import data

from benchmarks.harness import header, ms, multipart, post, row, service, timed

SIGMA = 10
# GCO takes whole numbers, so its costs are this many times ours.
SCALE = 1000
NEAR = 1.0005


@dataclass
class Scene:
    """Sites and their graph, as the service takes them and as a list of edges."""

    name: str
    shape: tuple
    graph: dict
    edges: np.ndarray
    weights: np.ndarray
    places: np.ndarray | None = None  # for an edge list: each site's pixel in a 512 × 512 picture

    def probabilities(self, labels):
        """Like a coarse network's: smooth, and unrelated to the picture's edges, so that smoothing has much to do."""
        shape = self.shape if self.places is None else (512, 512)
        noise = np.random.default_rng(labels).normal(size=(*np.add(np.floor_divide(shape, 8), 1), labels))
        noise = ndimage.gaussian_filter(noise, (*[min(shape) / 160 + 0.5] * len(shape), 0))
        logits = ndimage.zoom(2 * noise / noise.std(), (*np.divide(shape, noise.shape[:-1]), 1), order=1)
        probs = special.softmax(logits if self.places is None else logits[tuple(self.places.T)], -1)
        return (0.9 * probs + 0.1 / labels).astype(np.float32)


def grid(name, image, shape, connectivity):
    sites, colours = np.arange(np.prod(shape), dtype=np.int32).reshape(shape), image.reshape(np.prod(shape), -1)
    sides, edges, lengths = {-1: slice(1, None), 0: slice(None), 1: slice(None, -1)}, [], []
    for offset in itertools.product((-1, 0, 1), repeat=len(shape)):
        if offset > (0,) * len(shape) and (connectivity > 2 * len(shape) or np.abs(offset).sum() == 1):
            first, second = (sites[tuple(sides[sign * step] for step in offset)].ravel() for sign in (1, -1))
            edges.append(np.stack([first, second], 1))
            lengths.append(np.full(len(first), np.linalg.norm(offset)))
    edges = np.concatenate(edges)
    contrast = np.square(colours[edges[:, 0]].astype(float) - colours[edges[:, 1]]).sum(1)
    graph = {"type": "grid", "connectivity": connectivity, "contrast": {"image": image, "sigma": SIGMA}}
    weights = np.exp(-contrast / (2 * SIGMA**2)) / np.concatenate(lengths)
    return Scene(f"{name}, {connectivity} neighbours", shape, graph, edges, weights)


def photograph(name, connectivity):
    image = getattr(data, name)()
    return grid(name, image, image.shape[:2], connectivity)


def volume(connectivity):
    rng, shape = np.random.default_rng(0), (56, 56, 56)
    tissue = np.digitize(ndimage.gaussian_filter(rng.normal(size=shape), 4), (-0.01, 0.01))
    return grid("volume", (60 + 50 * tissue + rng.normal(0, 6, shape)).astype(np.uint8), shape, connectivity)


def points(count=150_000):
    """Each joined to its six nearest, and numbered in no order."""
    rng = np.random.default_rng(0)
    spots = 512 * rng.random((count, 2))
    nearest = spatial.KDTree(spots).query(spots, 7)[1][:, 1:]
    edges = np.unique(np.sort(np.stack([np.arange(count).repeat(6), nearest.ravel()], 1)), axis=0).astype(np.int32)
    weights = rng.random(len(edges))
    graph = {"type": "edges", "edges": edges, "weights": weights}
    return Scene("points, 6 nearest", (count,), graph, edges, weights, spots.astype(int))


def peer_cut(scene, costs, weight):
    capacities, firsts, seconds = weight * scene.weights, *map(np.ascontiguousarray, scene.edges.T.astype(np.uint32))

    def cut():
        graph = maxflow.GraphFloat(len(costs), len(capacities))
        nodes = graph.add_nodes(len(costs))
        graph.add_edges(firsts, seconds, capacities, capacities)
        graph.add_grid_tedges(nodes, costs[:, 1], costs[:, 0])
        energy = graph.maxflow()
        graph.get_grid_segments(nodes)
        return energy

    return timed(cut, 3)


def peer_expansion(scene, costs, weight, label_cost):
    """The seconds to come near its last labeling's energy, and that energy without GCO's rounding."""
    whole_costs, whole_weights = (np.rint(SCALE * part).astype(np.int32) for part in (costs, weight * scene.weights))
    started, cycles = time.perf_counter(), []
    peer = GCO(*costs.shape)
    peer.set_data_cost(whole_costs)
    peer.set_smooth_cost(1 - np.eye(costs.shape[1], dtype=np.int32))
    peer.set_neighbors(scene.edges, whole_weights)
    if label_cost:
        peer.set_label_cost(SCALE * label_cost)
    spent = time.perf_counter() - started
    while len(cycles) < 2 or cycles[-1][1] < cycles[-2][1] * (1 - 1e-5):
        spent += timed(lambda: peer.expansion(1), 1)[0]
        labeling = peer.get_labeling()
        cut = scene.weights[labeling[scene.edges[:, 0]] != labeling[scene.edges[:, 1]]].sum()
        unary = costs[np.arange(len(costs)), labeling].sum()
        cycles.append((spent, unary + weight * cut + label_cost * len(np.unique(labeling))))
    return next(seconds for seconds, energy in cycles if energy <= NEAR * cycles[-1][1]), cycles[-1][1]


def cases():
    """The scene's name and maker, the number of labels, the Potts weight and the cost of each label."""
    scenes = {
        "coffee-8": lambda: photograph("coffee", 8),
        "astronaut-8": lambda: photograph("astronaut", 8),
        "chelsea-4": lambda: photograph("chelsea", 4),
        "volume-6": lambda: volume(6),
        "volume-26": lambda: volume(26),
        "points": points,
    }
    for (name, make), weight in itertools.product(scenes.items(), (0.5, 3, 50)):
        yield f"cut-{name}", make, 2, weight, 0
    for name, labels, weight in (
        ("coffee-8", 4, 60),
        ("chelsea-4", 4, 1),
        ("chelsea-4", 21, 10),
        ("chelsea-4", 60, 2),
        ("volume-6", 4, 3),
        ("volume-26", 4, 1),
        ("points", 8, 5),
    ):
        yield f"expansion-{name}", scenes[name], labels, weight, 0
    for name, labels, weight, cost in (
        ("chelsea-4", 12, 2, 8000),
        ("chelsea-4", 30, 1, 2000),
        ("coffee-8", 8, 10, 9000),
    ):
        yield f"label-costs-{name}", scenes[name], labels, weight, cost


def run(options):
    header("Scene", "Labels", "Potts", "Label cost", "Labelfield", "Peer", "Ratio", "Our last energy over the peer's")
    with service() as server, server.client() as client:

        def solve(runs, **request):
            files = multipart({"arrays": "npy", **request})
            return timed(lambda: post(client, files), runs)

        for _, make, labels, weight, label_cost in (case for case in cases() if options.only in case[0]):
            scene = make()
            probs = scene.probabilities(labels)
            costs = -np.log(probs.reshape(-1, labels).astype(float))
            model = {"unary": {"probs": probs}, "graph": scene.graph, "pairwise": {"type": "potts", "weight": weight}}
            if label_cost:
                model["label_costs"] = [label_cost] * labels
            if labels == 2:
                (theirs, energy), (ours, last) = peer_cut(scene, costs, weight), solve(5, model=model)
            else:
                theirs, energy = peer_expansion(scene, costs, weight, label_cost)
                ours, _ = solve(1, model=model, solver="expansion", stop={"energy": NEAR * energy})
                _, last = solve(1, model=model, solver="expansion")
            peer = f"{'PyMaxflow' if labels == 2 else 'GCO'} {ms(theirs)}"
            ratio = f"{theirs / ours:.1f}" if last["energy"] <= NEAR * energy else "not reached"
            row(scene.name, labels, weight, label_cost or "", ms(ours), peer, ratio, f"{last['energy'] / energy:.5f}")
