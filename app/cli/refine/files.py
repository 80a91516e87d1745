"""Reading and writing pictures, .npy arrays and NIfTI volumes."""

import gzip
import io
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from app.cli.exits import Exit, Failure
from app.translation.arrays import read_array
from app.translation.pictures import is_picture, open_picture, read_picture
from solvers.errors import Reserve
from solvers.model.model import Array
from solvers.runtime.jit import U8

NIFTI_SUFFIXES = (".nii", ".nii.gz")
JPEG_SUFFIXES = (".jpg", ".jpeg")
WRITTEN_SUFFIXES = (".png", ".tif", ".tiff", ".npy", *NIFTI_SUFFIXES)
READ_SUFFIXES = (*WRITTEN_SUFFIXES, *JPEG_SUFFIXES)
# Grey with alpha has two channels and RGBA four. A longer axis is taken for an axis of space.
MOST_CHANNELS = 4


class Raster(NamedTuple):
    """What a file holds."""

    path: Path
    values: Array
    is_picture: bool = False
    has_channels: bool = False  # a picture's last axis holds them
    palette: Array | None = None  # colours × RGBA, if `values` are indices into it
    nifti: Any = None  # nibabel's image, for its header and affine


def suffix_of(path: Path) -> str:
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def stem_of(path: Path) -> str:
    return path.name[: len(path.name) - len(suffix_of(path))]


def read_raster(path: Path, reserve: Reserve) -> Raster:
    """A `Refusal` from here has the file's name as its pointer."""
    try:
        reserve(path.stat().st_size, path.name)
        raster = _nifti(path, reserve) if suffix_of(path) in NIFTI_SUFFIXES else _picture_or_array(path, reserve)
    except OSError as error:
        raise Failure(f"Cannot read {path}: {error.strerror or error}.") from None
    if not raster.values.size:
        raise Failure(f"{path} holds an empty array.")
    return raster


def _picture_or_array(path: Path, reserve: Reserve) -> Raster:
    content: U8 = np.fromfile(path, np.uint8)
    if not is_picture(content):
        if suffix_of(path) not in (".npy", ".npz"):
            raise Failure(f"{path} is not a PNG, JPEG, TIFF, .npy or NIfTI file.")
        return Raster(path, read_array({"part": "file"}, {"file": content}, str(path)))
    values, palette = read_picture(content, str(path), reserve), None
    with open_picture(content, str(path)) as picture:
        has_channels = len(picture.getbands()) > 1 and values.ndim > 2 and values.shape[-1] <= MOST_CHANNELS
        if picture.mode in ("P", "PA"):
            picture.apply_transparency()
            palette = np.array(picture.getpalette("RGBA"), np.uint8).reshape(-1, 4)
    return Raster(path, values, True, has_channels, palette)


def _nibabel() -> Any:
    try:
        import nibabel
    except ImportError:
        raise Failure("NIfTI files need nibabel: pip install 'labelfield[nifti]'.", Exit.FAILED) from None
    return nibabel


def _nifti(path: Path, reserve: Reserve) -> Raster:
    nibabel = _nibabel()
    broken = (nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError, EOFError, zlib.error)
    try:
        image = nibabel.load(path, mmap=False)
        if image.get_data_dtype().kind not in "iuf":
            raise Failure(f"{path} must hold real numbers, not {image.get_data_dtype()}.")
        # With a slope or an intercept in its header, nibabel makes the values float64.
        reserve(16 * int(np.prod(image.shape, dtype=float)), path.name)
        values = np.asarray(image.dataobj)
    except (*broken, ValueError) as error:
        raise Failure(f"{path} is not a whole NIfTI file: {error}") from None
    # Tools put vectors on the fifth axis, and leave the fourth, time, with one entry.
    shape = (*values.shape[:3], *(size for size in values.shape[3:] if size > 1))
    return Raster(path, values.reshape(shape).astype(values.dtype.newbyteorder("="), copy=False), nifti=image)


def write_raster(raster: Raster) -> None:
    """The path's suffix picks the format. Nothing is written unless all of it can be encoded."""
    suffix, buffer = suffix_of(raster.path), io.BytesIO()
    if suffix == ".npy":
        np.save(buffer, raster.values)
    elif suffix in NIFTI_SUFFIXES:
        content = _encoded_nifti(raster)
        buffer.write(gzip.compress(content, compresslevel=6, mtime=0) if suffix == ".nii.gz" else content)
    else:
        _save_picture(raster, "PNG" if suffix == ".png" else "TIFF", buffer)
    try:
        raster.path.write_bytes(buffer.getbuffer())
    except OSError as error:
        raise Failure(f"Cannot write {raster.path}: {error.strerror}.", Exit.FAILED) from None


def _encoded_nifti(raster: Raster) -> bytes:
    nibabel, model, values = _nibabel(), raster.nifti, raster.values
    values = values.astype(np.uint8) if values.dtype == bool else values
    if model is None:
        return bytes(nibabel.Nifti1Image(values, np.eye(4), dtype=values.dtype).to_bytes())
    image = type(model)(values, model.affine, model.header, dtype=values.dtype)
    # A viewer would show the labels in the window that suits the header's own values.
    image.header["cal_min"] = image.header["cal_max"] = 0
    return bytes(image.to_bytes())


def _save_picture(raster: Raster, file_format: str, buffer: io.BytesIO) -> None:
    values = raster.values
    if values.dtype not in (bool, np.uint8):
        if values.min() < 0 or values.max() > 65535 or (raster.has_channels and values.max() > 255):
            raise Failure(f"These labels do not fit in the picture {raster.path}. Write a .npy file.")
        is_wide = values.max() > 255 or values.dtype == np.uint16
        values = values.astype(np.uint16 if is_wide and not raster.has_channels else np.uint8)
    is_volume = values.ndim - raster.has_channels == 3
    if is_volume and file_format == "PNG":
        raise Failure(f"A volume does not fit in the picture {raster.path}. Write a .tif, .npy or NIfTI file.")
    pages = [Image.fromarray(page) for page in (values if is_volume else [values])]
    if raster.palette is not None:
        mode = "RGBA" if raster.palette[:, 3].min() < 255 and file_format == "PNG" else "RGB"
        for page in pages:
            page.putpalette(raster.palette[:, : len(mode)].tobytes(), mode)
    pages[0].save(buffer, file_format, save_all=is_volume, append_images=pages[1:])
