"""Stray values: the few lone sites, such as a hot pixel or a slip of the keyboard, whose data is far beyond all else.

Gaussian noise cannot explain one. It would take a class for itself, or widen one until that stood for nothing.
"""

import numpy as np

from solvers.model.model import Array

# A site is *far* if it is this many times as far from the median as that share of all sites. For Gaussian noise that is
# 11 sigmas. Less would take the tail of a skewed class for strays.
_FAR, _USUAL_SHARE = 4.0, 0.995
# There are at most these few strays, and one more for each so many sites. Any more are a class of their own.
_FEW, _SITES_FOR_EACH = 3, 10_000
# Fewer sites than this cannot show what is usual.
_FEWEST_SITES = 100


def pull_in_strays(points: Array, sample: Array, expected: Array) -> None:
    """Moves them, in place, to the edge of the range of the other points.

    Args:
        points: Channels × sites, with their median at 0.
        sample: Sites that stand for all.
        expected: Channels × any number of points that are known to belong. Nothing within their reach is a stray.
    """
    if len(sample) < _FEWEST_SITES:
        return
    usual = np.quantile(np.abs(points[:, sample]).max(axis=0), _USUAL_SHARE, method="lower")
    limit = _FAR * max(usual, np.abs(expected).max(initial=0))
    if not usual or max(points.max(), -points.min()) <= limit:
        return
    far = ((points > limit) | (points < -limit)).any(axis=0)
    # Far sites that follow each other are part of a small object.
    padded = np.pad(far, 1)
    strays = np.flatnonzero(far & ~padded[:-2] & ~padded[2:])
    if len(strays) > _FEW + len(far) // _SITES_FOR_EACH:
        return
    found = points[:, strays]
    points[:, strays] = 0
    points[:, strays] = np.clip(found, points.min(axis=1, keepdims=True), points.max(axis=1, keepdims=True))
