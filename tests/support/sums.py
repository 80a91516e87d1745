"""Marginals, min-marginals and ln Z by brute force, and how far an estimate is from them."""

import numpy as np
from scipy.special import logsumexp, softmax


def by_site(values, reduce):
    """Reduces a table with an axis per site over all sites but one, for each site."""
    return [reduce(np.moveaxis(values, site, 0).reshape(count, -1), axis=1) for site, count in enumerate(values.shape)]


def true_marginals(energies):
    return by_site(softmax(-energies), np.sum)


def true_log_partition(energies):
    return logsumexp(-energies)


def hellinger(found, expected):
    """The mean over sites."""
    distances = [np.linalg.norm(np.sqrt(p) - np.sqrt(q)) for p, q in zip(found, expected, strict=True)]
    return np.mean(distances) / np.sqrt(2)
