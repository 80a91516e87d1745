"""What a request asks beyond the best labeling."""

from typing import Any

import numpy as np

from app.schemas.request import SolveOptions
from app.translation.arrays import read_array
from app.translation.models import NamedModel
from solvers.engine.questions import Questions
from solvers.errors import Invalid
from solvers.model.build.costs import indices
from solvers.model.model import NO_I32, shape_text
from solvers.runtime.jit import I32, U8

_NO_QUESTIONS = Questions()


def read_questions(options: SolveOptions, named: NamedModel, parts: dict[str, U8]) -> tuple[frozenset[str], Questions]:
    """The run's `include` and `questions`."""
    include = frozenset(options.include or ())
    asked = {key for key in ("best", "samples", "maximize") if getattr(options, key) is not None}
    if not asked and not options.approximate:
        return include, _NO_QUESTIONS
    if {"best", "maximize"} <= asked:
        raise Invalid("`best` ranks whole labelings and `maximize` labels some sites. Ask for one of them.", "/best")
    questions = Questions(
        best=options.best or 0,
        samples=options.samples.count if options.samples else 0,
        seed=options.samples.seed if options.samples else 0,
        maximize=_maximized_sites(options.maximize, named, parts) if "maximize" in asked else NO_I32,
        approximate=bool(options.approximate),
    )
    return include | asked, questions


def _maximized_sites(given: Any, named: NamedModel, parts: dict[str, U8]) -> I32:
    """Sorted and distinct."""
    pointer = "/maximize"
    if isinstance(given, list):
        has_booleans = any(isinstance(site, bool) for site in given)
        sites = read_array([named.names.site(site, pointer) for site in given], parts, pointer)
    else:
        sites = read_array(given, parts, pointer)
        has_booleans = sites.dtype.kind == "b"
    if has_booleans:
        raise Invalid("It must list sites by flat index or name. For a mask, send numpy.flatnonzero(mask).", pointer)
    if sites.ndim != 1:
        raise Invalid(f"It must list sites by flat index or name, but is {shape_text(sites.shape)}.", pointer)
    return np.unique(indices(sites, named.model.sites, "site", pointer))
