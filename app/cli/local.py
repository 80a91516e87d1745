"""Answers a command's requests in this process."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import orjson

from app.cli.engine import Document
from app.cli.exits import failure_of
from app.cli.request_file import Request
from app.cli.terminal import note
from app.errors import problem_of
from app.operations.call import Call
from app.operations.fit import prepare_fit
from app.operations.inspect import inspect_model
from app.operations.memory import MemoryAccount
from app.operations.solve import DEFAULT_SECONDS, prepare
from app.schemas.common import validated
from app.schemas.fit import FitRequest
from app.schemas.request import SolveRequest
from app.settings import Settings
from app.translation.payload import Payload
from app.translation.results import dumps
from solvers.errors import Refusal
from solvers.kernels.energy import tally_energy
from solvers.runtime.compiler import compile_kernels, fill_cache, load_on_demand, require


class Local:
    def __init__(self, timed: bool) -> None:
        self._settings = Settings()
        # Before any clock starts, so that compiling eats no time limit.
        fill_cache(lambda done, total: note(f"Compiling kernels, which only the first run needs: {done} of {total}"))
        if timed:
            compile_kernels()
        else:
            # The first kernel takes half a second to load, as Numba sets itself up. The others take milliseconds each.
            load_on_demand()
            require(tally_energy)

    def inspect(self, request: Request) -> Document:
        with self._call(request, lambda: False) as call:
            task = prepare(validated(SolveRequest, request.document), call)
            return inspect_model(task.named.model, call).model_dump()

    def solve(self, request: Request, watch: Callable[[Document], None], cancelled: Callable[[], bool]) -> Document:
        with self._call(request, cancelled) as call:
            if "learn" in request.document:
                fit = prepare_fit(validated(FitRequest, request.document), call, DEFAULT_SECONDS, math.inf)
                result = fit.result(watch)
            else:
                result = prepare(validated(SolveRequest, request.document), call).result(watch)
            return dict(orjson.loads(dumps(result)))

    @contextmanager
    def _call(self, request: Request, cancelled: Callable[[], bool]) -> Iterator[Call]:
        # Kernels take only writable arrays.
        parts = {name: np.frombuffer(content, np.uint8).copy() for name, content in request.parts.items()}
        call = Call(Payload(None, parts), self._settings, MemoryAccount(self._settings.max_memory), cancelled)
        try:
            yield call
        except Refusal as refusal:
            raise failure_of(problem_of(refusal)) from None
