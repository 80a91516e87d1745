"""Refines one pair of files, or each pair of two folders."""

import argparse
import functools
import io
import shutil
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from app.cli.engine import Engine, engine_for
from app.cli.exits import Exit, Failure, failure_of
from app.cli.refine.files import NIFTI_SUFFIXES, WRITTEN_SUFFIXES, Raster, read_raster, stem_of, suffix_of, write_raster
from app.cli.refine.folders import FilePair, check_output, paired, prepare_folder
from app.cli.refine.photos import Photo, kernels_for, photo_of
from app.cli.refine.rough import Rough, rough_of
from app.cli.request_file import Request
from app.cli.terminal import interruptible, note, printable
from app.errors import problem_of
from app.operations.memory import MemoryAccount
from app.settings import Settings
from app.translation.arrays import read_array
from solvers.errors import Refusal
from solvers.model.model import Array

# In this process only Ctrl-C should cut a large volume short. A service has its own limit.
_LOCAL_SECONDS = 86_400.0
_BAR_WIDTH = 24


def refine(options: argparse.Namespace) -> Exit:
    photo, rough, output = options.photo, options.rough, options.output
    if photo.is_dir() and rough.is_dir():
        pairs = paired(photo, rough)
        prepare_folder(output, [photo, rough])
        return _refine_all(Refiner(options), pairs, output)
    if photo.is_dir() or rough.is_dir():
        raise Failure(f"{photo} and {rough} must be two files, or two folders that exist.")
    check_output(output, [photo, rough])
    refiner = Refiner(options)
    refined, report = refiner.refined(photo, rough)
    write_raster(refined._replace(path=output))
    print(printable(f"{output}: {report}"))
    return Exit.SOLVED


class Refiner:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._memory_limit = options, Settings().max_memory

    @functools.cached_property
    def _engine(self) -> Engine:
        """Made late, so that a bad file is reported before any kernel is compiled."""
        return engine_for(self._options.url)

    def refined(self, photo_path: Path, rough_path: Path) -> tuple[Raster, str]:
        """The result in the rough file's own values, under a name that suits it, and a sentence about it."""
        reserve = MemoryAccount(self._memory_limit).reserve
        try:
            photo, source = photo_of(read_raster(photo_path, reserve)), read_raster(rough_path, reserve)
            rough = rough_of(source, photo, self._options, reserve)
        except Refusal as refusal:
            raise failure_of(problem_of(refusal)) from None
        before = rough.labeling
        after = self._solved(photo, rough, before) if len(rough.colours) > 1 else np.zeros_like(before)

        has_channels = rough.colours.shape[1] > 1
        values = (rough.colours if has_channels else rough.colours[:, 0])[after]
        nifti = photo.raster.nifti
        if source.nifti is not None and source.values.shape[:3] == photo.shape:
            nifti = source.nifti if nifti is None or np.allclose(source.nifti.affine, nifti.affine) else nifti
        path = Path(stem_of(rough_path) + _output_suffix(source, photo, rough))
        report = f"read {rough_path.name} as {rough.reading}, and changed {np.mean(before != after):.1%} of it."
        return Raster(path, values, True, has_channels, rough.palette, nifti), report

    def _solved(self, photo: Photo, rough: Rough, labeling: Array) -> Array:
        options = self._options
        graph = {"type": "grid", "spacing": list(photo.spacing)}
        model = rough.model(options.confidence) | {"graph": graph, "dense": kernels_for(photo, labeling, options)}
        stop: dict[str, Any] = {"iterations": options.iterations} | ({} if options.url else {"seconds": _LOCAL_SECONDS})
        parts = {"photo": _npy(photo.image), "rough": _npy(rough.array)}
        request, engine = Request({"model": model, "stop": stop, "arrays": "npy"}, parts), self._engine
        with interruptible() as interrupted:
            result = engine.solve(request, lambda row: None, interrupted)
            if interrupted():
                raise KeyboardInterrupt
        if result["stopped"] not in ("converged", "iterations"):
            note(f"The service stopped after {result['iterations']} iterations, for lack of {result['stopped']}.")
        return read_array(result["labeling"], {}, "/labeling")


def _npy(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, np.ascontiguousarray(array))
    return buffer.getvalue()


def _output_suffix(source: Raster, photo: Photo, rough: Rough) -> str:
    """In a folder, a mask keeps its format, and scores get the format that suits the photo."""
    own, photos = suffix_of(source.path), suffix_of(photo.raster.path)
    if own in WRITTEN_SUFFIXES and (own != ".npy" or rough.key == "labeling"):
        return own
    if photos in NIFTI_SUFFIXES:
        return photos
    return ".png" if len(photo.shape) == 2 else ".npy"


def _refine_all(refiner: Refiner, pairs: list[FilePair], folder: Path) -> Exit:
    """A file that fails is reported, and spoils no other."""
    written: dict[Path, Path] = {}
    code, bar = Exit.SOLVED, _ProgressBar(len(pairs))
    try:
        for done, (rough, photos) in enumerate(pairs):
            bar.draw(done, rough.name)
            try:
                if len(photos) != 1:
                    names = " and ".join(photo.name for photo in photos)
                    raise Failure(f"{names} all fit its name." if photos else "No photo has its name.")
                refined, _ = refiner.refined(photos[0], rough)
                path = folder / refined.path
                if path in written:
                    raise Failure(f"Its result would overwrite that of {written[path].name}.")
                write_raster(refined._replace(path=path))
                written[path] = rough
            except Failure as failure:
                bar.clear()
                if failure.exit == Exit.FAILED:
                    raise  # The service or the disk would fail the other files too.
                note(f"Skipped {rough.name}: {failure}")
                code = failure.exit
    finally:
        bar.clear()
        print(printable(f"{folder}: refined {len(written)} of {len(pairs)} files."))
    return code


class _ProgressBar:
    """One line on stderr, if that is a terminal."""

    def __init__(self, total: int) -> None:
        self._total, self._drawn, self._first_done = total, 0, 0.0

    def draw(self, done: int, name: str) -> None:
        filled = _BAR_WIDTH * done // self._total
        fields = [f"[{'#' * filled:{_BAR_WIDTH}}]", f"{done} of {self._total}"]
        # The first file also waits for the kernels, so it is left out of the pace.
        if done == 1:
            self._first_done = time.monotonic()
        elif done > 1:
            seconds_each = (time.monotonic() - self._first_done) / (done - 1)
            fields.append(f"{seconds_each * (self._total - done):.0f} s left")
        # A line that wraps cannot be drawn over.
        self._show(printable("  ".join([*fields, name]))[: shutil.get_terminal_size().columns - 1])

    def clear(self) -> None:
        if self._drawn:
            self._show("")

    def _show(self, text: str) -> None:
        if sys.stderr.isatty():
            print(f"\r{text:{self._drawn}}\r", end="", file=sys.stderr, flush=True)
            self._drawn = len(text)
