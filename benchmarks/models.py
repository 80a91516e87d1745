"""Models to time: built from scikit-image's bundled pictures, generated, or read from a folder."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, spatial
from skimage import color, data

from tests.support.oracle import table_of


@dataclass
class Case:
    """A model with whole-number costs, as the service and as its peers take it."""

    name: str
    unary: np.ndarray
    table: np.ndarray
    axis_weights: list | None = None  # for a grid
    edges: np.ndarray | None = None  # otherwise
    weights: np.ndarray | None = None

    def __post_init__(self):
        if self.axis_weights is not None:
            sites = np.arange(self.unary[..., 0].size, dtype=np.int32).reshape(self.unary.shape[:-1])
            pairs = [(np.delete(sites, -1, axis), np.delete(sites, 0, axis)) for axis in range(sites.ndim)]
            self.edges = np.concatenate([np.stack([first.ravel(), second.ravel()], 1) for first, second in pairs])
            self.weights = np.concatenate(self.axis_weights, axis=None).astype(np.int32)

    @property
    def size(self):
        return " × ".join(map(str, self.unary.shape))

    def model(self):
        graph = {"type": "edges", "edges": self.edges, "weights": self.weights}
        if self.axis_weights is not None:
            graph = {"type": "grid", "weights": self.axis_weights}
        return {"unary": {"costs": self.unary}, "graph": graph, "pairwise": {"type": "table", "costs": self.table}}


def _table(labels, **pairwise):
    return table_of(pairwise, labels).astype(np.int32)


def _steps(picture):
    return [abs(np.diff(picture, axis=axis)) for axis in range(2)]


def _grey(picture, step):
    grey = color.rgb2gray(picture) * 255 if picture.ndim == 3 else picture.astype(float)
    return ndimage.uniform_filter(grey, step)[::step, ::step]


def stereo():
    left, right = (_grey(picture, 2) for picture in data.stereo_motorcycle()[:2])
    costs = np.stack([np.minimum(abs(left - np.roll(right, shift, 1)), 20) for shift in range(32)], -1)
    weights = [np.where(step < 8, 2, 1).astype(np.uint8) for step in _steps(left)]
    return Case("stereo", costs.round().astype(np.uint8), _table(32, type="linear", weight=4, cap=3), weights)


def denoising():
    picture = _grey(data.camera(), 2) / 4
    noisy = picture + np.random.default_rng(0).normal(0, 5, picture.shape)
    costs = np.square(noisy[..., None] - np.arange(64)).round().astype(np.uint16)
    weights = [np.ones_like(step, np.uint8) for step in _steps(picture)]
    return Case("denoising", costs, _table(64, type="linear", weight=6, cap=12), weights)


def _two_regions(name, picture, dark, light):
    picture = picture + np.random.default_rng(0).normal(0, 12, picture.shape)
    costs = np.minimum(np.square(picture[..., None] - (dark, light)) / 100, 500).round().astype(np.uint16)
    weights = [(20 + 300 * np.exp(-np.square(step) / 1800)).astype(np.uint16) for step in _steps(picture)]
    return Case(name, costs, _table(2, type="potts"), weights)


def coins():
    return _two_regions("coins", _grey(data.coins(), 1), 70, 160)


def cat():
    return _two_regions("cat", _grey(data.chelsea(), 1), 100, 135)


def _noisy_classes(rng, truth, labels):
    scores = 1.5 * np.eye(labels)[truth] + rng.normal(size=(*truth.shape, labels))
    return (100 * (scores.max(-1, keepdims=True) - scores)).round().astype(np.int32)


def cells(count=100_000):
    rng = np.random.default_rng(0)
    points = rng.random((count, 2))
    nearest = spatial.KDTree(points).query(points, 7)[1][:, 1:]
    edges = np.unique(np.sort(np.stack([np.arange(count).repeat(6), nearest.ravel()], 1)), axis=0).astype(np.int32)
    costs = _noisy_classes(rng, spatial.KDTree(rng.random((300, 2))).query(points)[1] % 10, 10)
    return Case("cells", costs, _table(10, type="potts"), None, edges, rng.integers(30, 90, len(edges), np.int32))


def volume():
    rng, shape = np.random.default_rng(0), (64, 72, 72)
    costs = _noisy_classes(rng, ndimage.gaussian_filter(rng.normal(size=(*shape, 5)), (4, 4, 4, 0)).argmax(-1), 5)
    weights = [np.ones(np.subtract(shape, step), np.uint8) for step in np.eye(3, dtype=int)]
    return Case("volume", costs, _table(5, type="potts", weight=55), weights)


def cases(options):
    """The built-in cases, or a folder's .npz files, each with `unary`, `table`, `down` and `right`."""
    if not options.models:
        yield from (make() for make in (stereo, denoising, cells, volume, coins, cat) if options.only in make.__name__)
        return
    for path in sorted(path for path in options.models.glob("*.npz") if options.only in path.name):
        arrays = np.load(path)
        yield Case(path.stem, arrays["unary"], arrays["table"], [arrays["down"], arrays["right"]])
