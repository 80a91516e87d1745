"""Which files to refine, and where each result goes."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from app.cli.exits import Failure
from app.cli.refine.files import JPEG_SUFFIXES, READ_SUFFIXES, WRITTEN_SUFFIXES, stem_of, suffix_of


class FilePair(NamedTuple):
    rough: Path
    photos: list[Path]  # those whose name fits, of which there must be one


def check_output(output: Path, inputs: list[Path]) -> None:
    """For one file. It is checked before the work, so that a mistyped name does not cost the result."""
    if output.is_dir() or not output.parent.is_dir():
        raise Failure(f"{output} must name a file in a folder that exists.")
    if suffix_of(output) not in WRITTEN_SUFFIXES:
        why = " JPEG would blur the labels." if suffix_of(output) in JPEG_SUFFIXES else ""
        raise Failure(f"{output} must end in one of {', '.join(WRITTEN_SUFFIXES)}.{why}")
    _check_apart(output, inputs)


def prepare_folder(output: Path, inputs: list[Path]) -> None:
    _check_apart(output, inputs)
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Failure(f"Cannot make the folder {output}: {error.strerror}.") from None


def _check_apart(output: Path, inputs: list[Path]) -> None:
    if output.exists() and any(given.exists() and output.samefile(given) for given in inputs):
        raise Failure(f"Writing to {output} would overwrite the input. Give another -o.")


def paired(photo_folder: Path, rough_folder: Path) -> list[FilePair]:
    """A rough file goes with the photo of the same name, or of its name less an ending such as `_mask`.

    The two folders may be one. A JPEG is then a photo, and so is any file that is found to be another's photo.
    """
    photos: defaultdict[str, list[Path]] = defaultdict(list)
    for photo in _listed(photo_folder):
        photos[stem_of(photo)].append(photo)
    roughs, is_shared = _listed(rough_folder), photo_folder.samefile(rough_folder)
    if is_shared:
        roughs = [rough for rough in roughs if suffix_of(rough) not in JPEG_SUFFIXES]

    pairs = []
    for rough in roughs:
        stem = stem_of(rough)
        ends = [len(stem), *reversed([separator.start() for separator in re.finditer(r"[-_. ]", stem)])]
        found = ([photo for photo in photos[stem[:end]] if not is_shared or photo.name != rough.name] for end in ends)
        pairs.append(FilePair(rough, next(filter(None, found), [])))
    if is_shared:
        # Of `a.png` and `a.npy`, each is the other's match, and the array is the rough one.
        pairs = [pair for pair in pairs if suffix_of(pair.rough) == ".npy" or not _has_only_arrays(pair)]
        taken = {photo.name for pair in pairs for photo in pair.photos}
        pairs = [pair for pair in pairs if pair.photos or pair.rough.name not in taken]
    if not pairs:
        raise Failure(f"{rough_folder} has no file that ends in one of {', '.join(READ_SUFFIXES)} to refine.")
    return pairs


def _has_only_arrays(pair: FilePair) -> bool:
    return bool(pair.photos) and all(suffix_of(photo) == ".npy" for photo in pair.photos)


def _listed(folder: Path) -> list[Path]:
    """Without hidden files, such as the `._` twins that macOS leaves."""
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise Failure(f"Cannot read {folder}: {error.strerror}.") from None
    return [path for path in paths if suffix_of(path) in READ_SUFFIXES and path.name[0] != "." and not path.is_dir()]
