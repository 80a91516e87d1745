"""Default `auto` beside GCO and PyMaxflow, over smoothing, labels and graphs, with its worst cell.

Our time is the whole HTTP call. A peer's is building its model from arrays in memory and solving it: PyMaxflow for two
labels, and otherwise GCO's expansion until its last cycle that gains. `--only` takes words that a cell's name must all
have, with commas between alternatives, such as "small strong 4-labels,12-labels". Without "small" it runs full sizes.
"""

import itertools
import time
import warnings
from typing import NamedTuple

import maxflow
import numpy as np
from bkgco import GCO
from scipy import ndimage, spatial
from scipy.special import softmax
from skimage import data

from benchmarks.harness import header, ms, multipart, post, row, service, timed

GRAPHS = ("4-neighbours", "8-neighbours", "6-neighbours", "26-neighbours", "mesh", "nearest")
LABELS = (2, 4, 12, 60)
# The Potts weight with four neighbours. With more, each edge is weaker in proportion.
SMOOTHING = {"weak": 1, "medium": 10, "strong": 120, "extreme": 1000}
PHOTOGRAPHS = (data.astronaut, data.coffee, data.chelsea, data.rocket, data.immunohistochemistry)
SIGMA = 10
# GCO takes whole numbers, so its costs are multiplied by this and rounded. Both labelings are judged without rounding.
PEER_SCALE = 1000
# An energy this much above the peer's is a miss, however soon it came.
TOLERANCE = 5e-4


class Cell(NamedTuple):
    graph: str
    labels: int
    smoothing: str
    small: bool

    @property
    def name(self):
        return f"{'small' if self.small else 'full'} {self.graph} {self.labels}-labels {self.smoothing}"

    @property
    def number(self):
        return GRAPHS.index(self.graph) + LABELS.index(self.labels) + 7 * list(SMOOTHING).index(self.smoothing)


class Problem(NamedTuple):
    model: dict  # as the service takes it
    costs: np.ndarray  # sites × labels
    edges: np.ndarray
    weights: np.ndarray

    def energy(self, labeling):
        cut = labeling[self.edges[:, 0]] != labeling[self.edges[:, 1]]
        return self.costs[np.arange(len(labeling)), labeling].sum() + self.weights[cut].sum()


def cells(only):
    small, wanted = "small" in only.split(), [set(word.split(",")) for word in only.split()]
    every = (Cell(*choice, small) for choice in itertools.product(GRAPHS, LABELS, SMOOTHING))
    return [cell for cell in every if all(words & set(cell.name.split()) for words in wanted)]


def _picture(cell):
    """A photograph. A volume is a window that pans across one, like frames of a film."""
    step = 2 if cell.small else 1
    picture = PHOTOGRAPHS[cell.number % len(PHOTOGRAPHS)]()[::step, ::step]
    if cell.graph not in ("6-neighbours", "26-neighbours"):
        return picture
    side, frames = (40, 24) if cell.small else (80, 32)
    return np.stack([picture[::2, ::2][10 : 10 + side, frame : frame + side] for frame in range(frames)])


def _evidence(cell, picture, rng):
    """In turns: the rough regions of a coarse network, and a noisy classifier of each pixel's colour."""
    shape = picture.shape[:-1]
    if cell.number % 2:
        centres = rng.choice(picture.reshape(-1, 3), cell.labels).astype(np.float32)
        distances = spatial.distance.cdist(picture.reshape(-1, 3), centres).reshape(*shape, -1)
        return np.maximum(softmax(rng.normal(-distances / 25), -1), 1e-6).astype(np.float32)
    coarse = rng.normal(size=(*(size // 8 + 1 for size in shape), cell.labels))
    coarse = ndimage.gaussian_filter(coarse, max(shape) / 160 + 0.5, axes=range(len(shape)))
    rough = ndimage.zoom(coarse, (*np.divide(shape, coarse.shape[:-1]), 1), order=1).argmax(-1)
    return np.where(rough[..., None] == np.arange(cell.labels), 0.7, 0.3 / (cell.labels - 1)).astype(np.float32)


def _grid_edges(shape, neighbours):
    """The edges and their lengths."""
    sites, edges, lengths = np.arange(np.prod(shape)).reshape(shape), [], []
    sides = {-1: slice(1, None), 0: slice(None), 1: slice(None, -1)}
    for offset in itertools.product((-1, 0, 1), repeat=len(shape)):
        if offset > (0,) * len(shape) and (neighbours > 2 * len(shape) or np.abs(offset).sum() == 1):
            first, second = (sites[tuple(sides[sign * step] for step in offset)].ravel() for sign in (1, -1))
            edges.append(np.stack([first, second], 1))
            lengths.append(np.full(len(first), np.linalg.norm(offset)))
    return np.concatenate(edges), np.concatenate(lengths)


def _point_edges(graph, points):
    if graph == "mesh":
        pairs = spatial.Delaunay(points).simplices[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    else:
        nearest = spatial.KDTree(points).query(points, 9)[1][:, 1:]
        pairs = np.stack([np.arange(len(points)).repeat(8), nearest.ravel()], 1)
    codes = np.unique(pairs.min(1).astype(np.int64) * len(points) + pairs.max(1))
    return np.stack(np.divmod(codes, len(points)), 1)


def problem(cell):
    rng, picture = np.random.default_rng(cell.number), _picture(cell)
    probs, colours, lengths = _evidence(cell, picture, rng), picture.reshape(-1, 3).astype(float), 1.0
    if cell.graph in ("mesh", "nearest"):
        chosen = rng.choice(len(colours), len(colours) // 2, replace=False)
        points = np.stack(np.unravel_index(chosen, picture.shape[:-1]), 1) + rng.random((len(chosen), 2))
        probs, colours, edges = (
            probs.reshape(-1, cell.labels)[chosen],
            colours[chosen],
            _point_edges(cell.graph, points),
        )
        graph = None
    else:
        neighbours = int(cell.graph.split("-")[0])
        edges, lengths = _grid_edges(picture.shape[:-1], neighbours)
        graph = {"type": "grid", "connectivity": neighbours, "contrast": {"image": picture, "sigma": SIGMA}}
    edges = np.ascontiguousarray(edges, np.int32)
    contrast = np.exp(-np.square(colours[edges[:, 0]] - colours[edges[:, 1]]).sum(1) / (2 * SIGMA**2)) / lengths
    weight = SMOOTHING[cell.smoothing] * 2 * len(colours) / len(edges)
    graph = graph or {"type": "edges", "edges": edges, "weights": contrast}
    model = {"unary": {"probs": probs}, "graph": graph, "pairwise": {"type": "potts", "weight": weight}}
    return Problem(model, -np.log(probs.astype(float)).reshape(-1, cell.labels), edges, weight * contrast)


def by_gco(task):
    costs, weights = (np.rint(PEER_SCALE * values).astype(np.int32) for values in (task.costs, task.weights))
    started = time.perf_counter()
    peer = GCO(*costs.shape)
    peer.set_data_cost(costs)
    peer.set_smooth_cost(1 - np.eye(costs.shape[1], dtype=np.int32))
    peer.set_neighbors(task.edges, weights)
    spent, lowest = time.perf_counter() - started, np.inf
    while True:
        seconds = timed(lambda: peer.expansion(1), 1)[0]
        if (energy := peer.compute_energy()) >= lowest:
            return spent, np.asarray(peer.get_labeling())
        spent, lowest = spent + seconds, energy


def by_pymaxflow(task):
    first, second = np.ascontiguousarray(task.edges.T)

    def cut():
        graph = maxflow.GraphFloat(len(task.costs), len(task.edges))
        nodes = graph.add_grid_nodes((len(task.costs),))
        graph.add_edges(first, second, task.weights, task.weights)
        graph.add_grid_tedges(nodes, task.costs[:, 1], task.costs[:, 0])
        graph.maxflow()
        return graph.get_grid_segments(nodes).astype(int)

    return timed(cut, 3)


def run(options):
    outcomes = []
    warnings.filterwarnings("ignore", "edge sites: converting")  # GCO copies the columns of the edges
    header("Cell", "Sites", "Labelfield", "Peer", "Ratio", "Energy against the peer's", "Proved gap")
    with service() as server, server.client() as client:
        for cell in cells(options.only):
            task = problem(cell)
            theirs, labeling = by_pymaxflow(task) if cell.labels == 2 else by_gco(task)
            files = multipart({"model": task.model, "arrays": "npy"})
            ours, result = timed(lambda files=files: post(client, files), 3 if theirs < 1 else 1)
            above, gap = (
                result["energy"] / task.energy(labeling) - 1,
                1 - (result["lower_bound"] or 0) / result["energy"],
            )
            ratio = theirs / ours
            row(cell.name, f"{len(task.costs):,}", ms(ours), ms(theirs), f"{ratio:.1f}", f"{above:+.3%}", f"{gap:.2%}")
            outcomes.append((ratio, above, cell.name))
    if outcomes:
        _summarise(outcomes)


def _summarise(outcomes):
    ratios = [ratio for ratio, _, _ in outcomes]
    slowest, highest = min(outcomes), max(outcomes, key=lambda outcome: outcome[1])
    met = sum(ratio >= 2 and above <= TOLERANCE for ratio, above, _ in outcomes)
    print(f"\n{met} of {len(outcomes)} cells are twice as fast at the peer's energy.")
    print(f"The median ratio is {np.median(ratios):.1f}.")
    print(f"Worst time: {slowest[2]}, {slowest[0]:.1f} times the peer's speed.")
    print(f"Worst energy: {highest[2]}, {highest[1]:+.3%} against the peer's.")
