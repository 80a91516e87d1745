"""`labelfield refine`, on files as people and networks save them."""

import io
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from app.cli.main import main

ROWS, COLUMNS = np.mgrid[:96, :128]
DISC, BAR = np.hypot(ROWS - 45, COLUMNS - 40) < 26, (abs(ROWS - 50) < 30) & (abs(COLUMNS - 100) < 14)
TRUTH = DISC + 2 * BAR
ROUGH = np.roll(TRUTH, (3, -3), (0, 1))
SCENERY = np.array([[60, 110, 60], [200, 80, 70], [90, 110, 230]])
PHOTO = (SCENERY[TRUTH] + np.random.default_rng(0).normal(0, 3, (96, 128, 3))).astype(np.uint8)
PENS = np.array([[0, 0, 0], [255, 0, 0], [0, 200, 255]], np.uint8)
PROBS = ndimage.gaussian_filter(0.1 + 0.7 * np.eye(3)[ROUGH], (2, 2, 0)).astype(np.float32)


@pytest.fixture(autouse=True)
def _beside_a_photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("photo.png", PHOTO)


def save(name, array, **options):
    Path(name).parent.mkdir(exist_ok=True)
    if name.endswith(".npy"):
        np.save(name, array)
    else:
        Image.fromarray(array).save(name, **options)
    return name


def refined(rough, *words, photo="photo.png", output="out.png"):
    assert main(["refine", photo, rough, "-o", output, *words]) == 0
    return np.load(output) if output.endswith(".npy") else np.array(Image.open(output))


def assert_mended(found, expected, most_wrong=0.002):
    """The rough labels are wrong at 7% of the pixels."""
    assert found.shape == expected.shape
    assert (found != expected).reshape(*TRUTH.shape, -1).any(-1).mean() <= most_wrong


def refusal(capsys, *words):
    assert main(["refine", *words]) == 2
    return capsys.readouterr().err


@pytest.mark.parametrize(
    "values",
    [
        np.array([0, 1, 2], np.uint8),
        np.array([255, 0, 128], np.uint8),
        np.array([0, 300, 65535], np.uint16),
        np.array([False, True, True]),
        PENS,
        np.c_[PENS, [0, 255, 128]].astype(np.uint8),
        np.array([[0, 0], [255, 255], [90, 255]], np.uint8),
    ],
)
def test_a_mask_keeps_its_values(values):
    found = refined(save("rough.png", values[ROUGH]))
    assert found.dtype == values.dtype
    assert_mended(found, values[TRUTH])


def test_a_palette_mask_keeps_its_palette_and_its_void_is_filled_in():
    borders = ndimage.maximum_filter(ROUGH, 3) != ndimage.minimum_filter(ROUGH, 3)
    mask = Image.fromarray(np.where(borders, 255, 7 * ROUGH).astype(np.uint8))
    mask.putpalette(palette := np.random.default_rng(1).integers(256, size=768).tolist())
    mask.save("rough.png", transparency=0)
    assert_mended(refined("rough.png", "--unknown", "255"), 7 * TRUTH)
    with Image.open("out.png") as result:
        assert (result.mode, result.getpalette(), result.info["transparency"]) == ("P", palette, 0)


@pytest.mark.parametrize("unknown", ["transparent", "#ffffff", "255,255,255"])
def test_strokes_are_spread(unknown):
    strokes = np.full((96, 128, 4), 255, np.uint8)
    drawn = (ROWS % 16 < 3) & (ndimage.maximum_filter(TRUTH, 7) == ndimage.minimum_filter(TRUTH, 7))
    strokes[drawn, :3] = PENS[TRUTH[drawn]]
    if unknown == "transparent":
        strokes[~drawn] = np.random.default_rng(2).integers(256, size=(np.sum(~drawn), 4)) * [1, 1, 1, 0]
    assert_mended(refined(save("rough.png", strokes), "--unknown", unknown)[..., :3], PENS[TRUTH])


@pytest.mark.parametrize("pens", [PENS, np.array([0, 255, 255], np.uint8), np.array([0, 120, 255], np.uint8)])
@pytest.mark.parametrize("name", ["brushed.png", "lossy.jpg"])
def test_blended_edges_are_no_labels(pens, name):
    drawn = pens[ROUGH].astype(float)
    if name == "brushed.png":
        drawn = ndimage.gaussian_filter(drawn, 0.7, axes=(0, 1)).round()
    found = refined(save(name, drawn.astype(np.uint8)))
    assert_mended(np.abs(found - pens[TRUTH].astype(int)) > 8, np.zeros(found.shape, bool))


def test_colours_of_one_brightness_blend_too_and_so_do_a_few_steps():
    pens = np.array([[0, 0, 255], [255, 0, 0], [0, 255, 0]], np.uint8)
    brushed = ndimage.gaussian_filter(pens[ROUGH].astype(float), 0.7, axes=(0, 1)).round()
    assert_mended(refined(save("brushed.png", brushed.astype(np.uint8))), pens[TRUTH])
    stepped = ndimage.uniform_filter(255.0 * (ROUGH > 0), 2).round()
    assert_mended(refined(save("stepped.png", stepped.astype(np.uint8))), 255 * (TRUTH > 0))


def test_a_soft_mask_and_a_cutout_give_the_foreground():
    soft = (255 * ndimage.gaussian_filter((ROUGH > 0).astype(float), 3)).astype(np.uint8)
    assert_mended(refined(save("soft.png", soft)), 255 * (TRUTH > 0))
    assert_mended(refined(save("cutout.png", np.dstack([PHOTO, soft]))), 255 * (TRUTH > 0))


def test_many_true_labels_are_all_kept():
    tiles = (ROWS // 16 * 8 + COLUMNS // 16).astype(np.uint8)
    photo = save("tiles.png", np.random.default_rng(3).integers(256, size=(48, 3), dtype=np.uint8)[tiles])
    assert_mended(refined(save("rough.png", 5 * tiles), photo=photo), 5 * tiles)


@pytest.mark.parametrize(
    "array",
    [
        PROBS,
        PROBS.astype(np.float16).transpose(2, 0, 1)[None],
        np.log(PROBS).transpose(2, 0, 1) + 3.0,
        np.asfortranarray(PROBS.astype(">f8")),
        PROBS.reshape(24, 4, 32, 4, 3).mean((1, 3)).transpose(2, 0, 1),
        np.eye(3)[ROUGH],
        np.where(ROWS % 2, ROUGH, -1),
        ROUGH.astype(np.float32)[None, None],
    ],
)
def test_arrays_as_networks_give_them(array):
    assert_mended(refined(save("rough.npy", array), output="out.npy"), TRUTH)
    assert_mended(refined("rough.npy"), TRUTH)


@pytest.mark.parametrize("array", [1 - PROBS[..., 0], -np.log(PROBS[None, ..., 0] / (1 - PROBS[None, ..., 0]))])
def test_one_score_for_each_pixel_gives_black_and_white(array):
    refined(save("rough.npy", array))
    assert_mended(np.array(Image.open("out.png").convert("L")), 255 * (TRUTH > 0))


def test_the_photo_may_come_in_any_form():
    expected = refined(save("rough.npy", PROBS))
    turned = Image.Exif()
    turned[0x0112] = 6
    photos = [
        save("alpha.png", np.dstack([PHOTO, COLUMNS.astype(np.uint8)])),
        save("turned.png", np.rot90(PHOTO), exif=turned),
        save("tensor.npy", PHOTO.transpose(2, 0, 1)[None] / 255),
        save("deep.npy", PHOTO.astype(np.uint16) * 257),
    ]
    for photo in photos:
        assert np.array_equal(refined("rough.npy", photo=photo), expected)
    Image.fromarray(PHOTO).quantize(64).save("palette.png")
    assert_mended(refined("rough.npy", photo="palette.png"), TRUTH)


def test_an_empty_mask_stays_empty():
    assert not refined(save("rough.png", np.zeros((96, 128), np.uint8))).any()


def test_a_squeezed_output_is_stretched_only_on_request(capsys):
    save("rough.npy", PROBS[:, ::2])
    assert "--stretch" in refusal(capsys, "photo.png", "rough.npy", "-o", "out.png")
    assert_mended(refined("rough.npy", "--stretch"), TRUTH)


@pytest.mark.parametrize("as_probabilities", [False, True])
def test_a_nifti_volume_keeps_its_header_and_spacing(as_probabilities):
    x, y, z = np.mgrid[:60, :60, :20]
    truth = (x - 30) ** 2 + (y - 28) ** 2 + (3 * (z - 10)) ** 2 < 400
    scan = np.where(x > 1, 300 * truth + np.random.default_rng(4).normal(0, 10, truth.shape), np.nan)
    affine, rough = np.diag([-1.0, 1, 3, 1]) + 12 * np.eye(4, k=3), np.roll(truth, 2, 0)
    nibabel.save(nibabel.Nifti1Image(scan.astype(np.float32), affine), "scan.nii")
    values = np.stack([0.8 - 0.6 * rough, 0.2 + 0.6 * rough], -1) if as_probabilities else 17 * rough.astype(np.int16)
    image = nibabel.Nifti1Image(values, affine)
    image.header["descrip"] = b"liver"
    nibabel.save(image, "rough.nii.gz")
    assert main(["refine", "scan.nii", "rough.nii.gz", "-o", "out.nii.gz"]) == 0
    result = nibabel.load("out.nii.gz")
    assert np.array_equal(result.affine, affine)
    assert (result.header.get_zooms(), result.header["descrip"]) == ((1, 1, 3), b"liver")
    assert result.get_data_dtype() == (np.uint8 if as_probabilities else np.int16)
    assert np.sum(result.get_fdata() != truth * (1 if as_probabilities else 17)) < np.sum(rough != truth) / 5


def test_volumes_that_lie_differently_are_refused(capsys):
    for name, sign in (("scan.nii", 1), ("rough.nii", -1)):
        nibabel.save(nibabel.Nifti1Image(np.ones((5, 6, 7), np.uint8), np.diag([2 * sign, 2, 2, 1])), name)
    assert "orientation" in refusal(capsys, "scan.nii", "rough.nii", "-o", "out.nii")
    Path("cut.nii").write_bytes(Path("scan.nii").read_bytes()[:400])
    assert "cut.nii" in refusal(capsys, "cut.nii", "scan.nii", "-o", "out.nii")


def test_folders_are_paired_by_name_and_one_bad_file_spoils_no_other(capsys, monkeypatch):
    for name in ("a.jpg", "b.png", "c.png"):
        save(f"photos/{name}", PHOTO, quality=95, subsampling=0)
    for name, array in (("a.png", PENS[ROUGH]), ("b_logits.npy", np.log(PROBS)), ("d.png", PENS[ROUGH])):
        save(f"rough/{name}", array)
    for name in ("c.png", "._a.png", "notes.txt"):
        Path("rough", name).write_text("no picture")
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    assert main(["refine", "photos", "rough", "-o", "new/results"]) == 2
    assert sorted(path.name for path in Path("new/results").iterdir()) == ["a.png", "b_logits.png"]
    assert_mended(np.array(Image.open("new/results/a.png")), PENS[TRUTH], 0.01)
    assert "refined 2 of 4 files" in capsys.readouterr().out
    for text in ("Skipped c.png", "Skipped d.png: No photo", "[############            ]  2 of 4"):
        assert text in terminal.getvalue()


def test_photos_and_masks_may_share_a_folder():
    for name, array in (("a.jpg", PHOTO), ("a.png", PENS[ROUGH]), ("b.png", PHOTO), ("b_mask.png", PENS[ROUGH])):
        save(f"all/{name}", array)
    save("all/c.png", PHOTO)
    save("all/c.npy", PROBS)
    assert main(["refine", "all", "all", "-o", "out"]) == 0
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.png", "b_mask.png", "c.png"]


def test_a_service_gives_the_same(server):
    assert np.array_equal(refined(save("rough.npy", PROBS), "--url", server.url), refined("rough.npy"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("photo.png mask.png -o mask.png", "overwrite"),
        (". . -o .", "overwrite"),
        ("photo.png mask.png -o out.jpg", "JPEG would blur"),
        ("photo.png mask.png -o nowhere/out.png", "folder that exists"),
        ("photo.png missing.png -o out.png", "Cannot read missing.png"),
        (". mask.png -o out.png", "two files, or two folders"),
        ("mask.png photo.png -o out.png", "swap"),
        ("photo.png turned.png -o out.png", "turned"),
        ("photo.png nan.npy -o out.png", "NaN, first at [0, 0, 0]"),
        ("photo.png logits.npy -o out.png --as probs", "no probabilities"),
        ("photo.png logits.npy -o out.png --as labels", "no labels"),
        ("photo.png pickled.npy -o out.png", "pickled.npy"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(capsys, words, cause):
    save("mask.png", PENS[ROUGH])
    save("turned.png", PENS[ROUGH.T])
    save("nan.npy", PROBS * np.nan)
    save("logits.npy", np.log(PROBS))
    save("pickled.npy", np.array({"probs": 1}))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in refusal(capsys, *words.split())
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
