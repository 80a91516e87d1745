"""The Paint task, on a noisy picture of two discs."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.playground.pages import (
    colours,
    disc,
    expect_dimmed,
    run_copied_code,
    saved_numbers,
    saved_picture,
    settle,
    upload,
    wait_until,
)

SHAPE = (60, 100)
RED, GREEN = disc(SHAPE, (30, 25), 15), disc(SHAPE, (30, 75), 15)
ACROSS_RED, ACROSS_GREEN = [(18, 30), (32, 30)], [(68, 30), (82, 30)]


@pytest.fixture
def page(visit):
    page = visit(task="paint")
    picture = np.full((*SHAPE, 3), (70, 80, 150))
    picture[RED], picture[GREEN] = (190, 60, 50), (60, 170, 70)
    upload(page, (picture + np.random.default_rng(0).normal(0, 8, picture.shape)).astype(np.uint8))
    expect(page.locator("#photo-note")).to_have_text("100 × 60 pixels.")
    return page


def press(page, brush, points):
    """Paints through points (column, row), and leaves the button down."""
    page.get_by_role("radio", name=brush, exact=True).check()
    page.locator("#strokes").scroll_into_view_if_needed()
    box = page.locator("#strokes").bounding_box()
    start, *rest = np.array(points) * box["width"] / SHAPE[1] + (box["x"], box["y"])
    page.mouse.move(*start)
    page.mouse.down()
    for point in rest:
        page.mouse.move(*point, steps=3)


def paint(page, brush, points):
    press(page, brush, points)
    page.mouse.up()


def labels(page):
    settle(page)
    return saved_numbers(page, "the labels")


@pytest.mark.parametrize("refinement", ["Grid", "Dense"])
def test_the_segmentation_follows_the_brush(page, refinement):
    page.get_by_role("radio", name=refinement).check()
    sent = []
    page.on("request", lambda request: request.method == "POST" and "/models" in request.url and sent.append(request))
    press(page, "Object", ACROSS_RED)
    settle(page)
    shown = colours(page, "#segmentation canvas")
    assert np.array_equal((shown != shown[0, 0]).any(axis=-1), RED)
    page.mouse.up()

    paint(page, "Object", ACROSS_GREEN)
    assert np.array_equal(labels(page), RED | GREEN)
    assert [request.url.endswith("/v1/models") for request in sent].count(True) == 1
    assert ("dense" in sent[0].post_data_json["model"]) == (refinement == "Dense")
    margins = saved_numbers(page, "the confidence")
    assert margins[30, 25] == np.inf > margins[2, 2] > margins.min() >= 0
    assert np.array_equal(saved_picture(page, "the confidence"), colours(page, "#confidence canvas"))

    paint(page, "Object 3", ACROSS_GREEN)
    assert np.array_equal(labels(page), RED + 3 * GREEN)
    assert np.array_equal(saved_picture(page, "the labels"), colours(page, "#segmentation canvas"))
    paint(page, "Background", ACROSS_GREEN)
    assert np.array_equal(labels(page), RED)
    page.get_by_role("button", name="Undo").click()
    assert np.array_equal(labels(page), RED + 3 * GREEN)
    page.get_by_role("slider", name="Brush size").press("End")
    paint(page, "Eraser", ACROSS_RED)
    assert np.array_equal(labels(page), 3 * GREEN)

    page.get_by_role("button", name="Clear").click()
    expect(page.get_by_role("button", name="Download the labels as a PNG")).to_be_disabled()
    assert not colours(page, "#confidence canvas").any()


def test_the_strokes_outlast_a_lost_model_and_an_outage(page, api):
    kept = []
    page.on("response", lambda response: response.status == 201 and kept.append(response.headers["location"]))
    paint(page, "Object", ACROSS_RED)
    settle(page)
    assert api.delete(kept[0]).status_code == 204
    page.context.set_offline(True)
    paint(page, "Object", ACROSS_GREEN)
    expect_dimmed(page.locator("#segmentation canvas"))
    page.context.set_offline(False)
    page.get_by_role("slider", name="Smoothness").press("ArrowRight")
    found = labels(page)
    assert np.array_equal(found, RED | GREEN)
    expect(page.locator("#problem")).to_be_empty()

    page.get_by_role("button", name="Code for the labels").click()
    assert json.loads(run_copied_code(page, "curl"))["labeling"] == found.tolist()
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Code for the confidence").click()
    assert "[[[" in run_copied_code(page, "Python")
    page.keyboard.press("Escape")

    assert len(kept) == 2
    page.get_by_role("radio", name="Denoise").check()
    wait_until(page, lambda: api.post(f"{kept[1]}/solve", json={}).status_code == 404)


def test_a_finger_or_the_keyboard_paints_and_a_samples_strokes_outlast_a_reload(page):
    box = page.locator("#strokes").bounding_box()
    page.locator("#strokes").tap(position={"x": box["width"] / 4, "y": box["height"] / 2})
    assert labels(page)[RED].mean() > 0.95

    page.get_by_role("radio", name="Horse").check()
    expect(page.locator("#advice")).to_contain_text("Paint a stroke")
    page.locator("#strokes").focus()
    page.keyboard.down("Space")
    for _ in range(8):
        page.keyboard.press("ArrowRight")
    page.keyboard.up("Space")
    horse = labels(page)
    assert horse.any()
    page.reload()
    expect(page.locator("#advice")).to_contain_text("Where it is wrong")
    assert (labels(page) == horse).mean() > 0.999
