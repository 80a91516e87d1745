"""Pictures as cameras, editors and microscopes save them."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from app.translation.pictures import read_picture
from solvers.errors import Invalid, TooLarge, unlimited
from tests.support.requests import ask, call_for, task_of

RNG = np.random.default_rng(0)
GREY, COLOUR = RNG.integers(256, size=(5, 7), dtype=np.uint8), RNG.integers(256, size=(5, 7, 3), dtype=np.uint8)
DEEP = RNG.integers(65536, size=(5, 7, 3), dtype=np.uint16)
# Smooth, so that JPEG keeps it nearly as it is.
RAMP = np.dstack([np.add.outer(4 * np.arange(16), 3 * np.arange(24)) + shift for shift in (0, 40, 80)]).astype(np.uint8)
ORIENTATION = 274


def saved(image, kind, **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def read(content):
    return read_picture(np.frombuffer(content, np.uint8), "", unlimited)


def png(width, height, depth, colour_type, rows):
    """For what Pillow does not write."""

    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")


def tiff(array, deflate=False):
    """Likewise. The array's byte order becomes the file's."""
    order = ">" if array.dtype.byteorder == ">" else "<"
    data, channels = zlib.compress(array.tobytes()) if deflate else array.tobytes(), array[0, 0].size
    tags = {256: array.shape[1], 257: len(array), 258: 8 * array.itemsize, 259: 8 if deflate else 1}
    tags |= {262: 2 if channels > 1 else 1, 273: 8, 277: channels, 278: len(array), 279: len(data)}
    tags[339] = {"u": 1, "i": 2, "f": 3}[array.dtype.kind]
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    head = (b"MM\0*" if order == ">" else b"II*\0") + struct.pack(f"{order}I", 8 + len(data))
    return head + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("array", [GREY, COLOUR, DEEP[..., 0], GREY > 99, np.dstack([COLOUR, GREY])])
def test_a_lossless_picture_is_its_array(kind, array):
    found = read(saved(array, kind))
    assert (found.dtype, found.tobytes(), found.shape) == (array.dtype, array.tobytes(), array.shape)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_a_palette_gives_indices_and_opaque_alpha_is_left_out(kind):
    image = Image.fromarray(GREY % 3)
    image.putpalette([9, 9, 9, 200, 0, 0, 0, 200, 0])
    assert np.array_equal(read(saved(image, kind, **({"transparency": 0} if kind == "PNG" else {}))), GREY % 3)
    assert np.array_equal(read(saved(Image.fromarray(COLOUR).convert("RGBA"), kind)), COLOUR)
    assert np.array_equal(read(saved(Image.fromarray(GREY).convert("LA"), kind)), GREY)


def test_sixteen_bit_colour_keeps_all_its_bits():
    assert np.array_equal(read(png(7, 5, 16, 2, DEEP.astype(">u2"))), DEEP)
    with_alpha = np.dstack([DEEP, DEEP[..., 0]])
    assert np.array_equal(read(png(7, 5, 16, 6, with_alpha.astype(">u2"))), with_alpha)
    with pytest.raises(Invalid, match="16 bits"):
        read(png(7, 5, 16, 4, DEEP[..., :2].astype(">u2")))


@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize(
    "array",
    [DEEP, DEEP.astype(">u2"), GREY.view(np.int8), DEEP[..., 0].astype(np.uint32) << 16]
    + [
        (DEEP[..., 0] - 9.0).astype(np.int32).astype(dtype)
        for dtype in (">u2", "<i2", ">i2", "<i4", ">i4", "<f4", ">f4")
    ],
    ids=lambda array: f"{array.dtype.str}{array.ndim}",
)
def test_a_tiff_keeps_its_values_in_any_type_and_byte_order(array, deflate):
    assert np.array_equal(read(tiff(array, deflate)), array)


@pytest.mark.parametrize(("mode", "options"), [("RGB", {}), ("RGB", {"progressive": True}), ("CMYK", {})])
def test_a_jpeg_gives_rgb(mode, options):
    found = read(saved(Image.fromarray(RAMP).convert(mode), "JPEG", quality=98, **options))
    assert np.abs(found.astype(int) - RAMP).max() <= 6


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, -1)])
def test_a_rotated_photo_is_read_upright(kind, orientation, turns):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    found = read(saved(np.rot90(RAMP, turns), kind, exif=exif))
    assert np.abs(found.astype(int) - RAMP).max() <= 10


def test_pages_are_a_volume_but_a_cameras_second_frame_is_not():
    first, *others = (Image.fromarray(page) for page in np.moveaxis(DEEP, -1, 0))
    assert np.array_equal(read(saved(first, "TIFF", save_all=True, append_images=others)), np.moveaxis(DEEP, -1, 0))
    assert read(saved(RAMP, "MPO", save_all=True, append_images=[Image.fromarray(COLOUR)])).shape == RAMP.shape
    with pytest.raises(Invalid, match="differ in size"):
        read(saved(first, "TIFF", save_all=True, append_images=[Image.fromarray(GREY)]))
    with pytest.raises(Invalid, match="animation"):
        read(saved(GREY, "PNG", save_all=True, append_images=[Image.fromarray(~GREY)]))


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_a_picture_that_is_cut_short_is_refused(kind):
    content = saved(COLOUR, kind)
    for size in (9, 40, len(content) - 40):
        with pytest.raises(Invalid, match="picture"):
            read(content[:size])


def test_a_picture_is_refused_by_its_decoded_size():
    model = {"labels": 2, "unary": {"labeling": png(10**6, 10**6, 8, 0, []), "confidence": 0.6}}
    with pytest.raises(TooLarge, match="decoded picture"):
        task_of(call_for({"model": model}))


def test_pictures_stand_wherever_arrays_do():
    def model(form):
        graph = {"type": "grid", "mask": form(GREY > 20), "contrast": {"image": form(COLOUR), "sigma": 150}}
        unary = {"labeling": form(GREY % 3), "confidence": 0.5}
        return {"labels": 3, "unary": unary, "graph": graph, "pairwise": {"type": "potts", "weight": 0.4}}

    assert ask(model(lambda array: saved(array, "PNG")))["energy"] == ask(model(np.array))["energy"]


@pytest.mark.parametrize(("key", "more"), [("labeling", {"confidence": 0.6}), ("observed", {"values": [0, 1]})])
def test_channels_never_pass_for_an_axis_of_the_grid(key, more):
    def model(array):
        unary = {key: saved(array, "PNG"), **more}
        return {"labels": 2, "unary": unary, "graph": {"type": "grid"}, "pairwise": {"type": "potts", "weight": 0}}

    assert ask(model(np.dstack([GREY % 2] * 3)))["labeling"] == (GREY % 2).tolist()
    with pytest.raises(Invalid, match="has colours"):
        ask(model(COLOUR % 2))
