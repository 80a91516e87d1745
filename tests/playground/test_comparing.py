"""The Denoise and Segment tasks, and the pictures that they take."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.playground.pages import (
    colours,
    disc,
    downloaded,
    energies,
    halves,
    number,
    run_copied_code,
    saved_numbers,
    saved_picture,
    settle,
    upload,
)


def test_the_first_sample_shows_solvers_curves_and_a_bound(visit):
    page = visit()
    found = energies(page)
    assert len(found) >= 4
    assert number(page.locator("#verdict").inner_text()) <= min(found.values()) < found["hcf"] < found["icm"]
    expect(page.locator("#chart .curve[data-solver]")).to_have_count(len(found))
    expect(page.locator("#chart .best.bound")).to_have_count(1)
    assert 2 < len(np.unique(colours(page, "[data-solver=trws] canvas"))) <= 24

    tints = page.locator("#solvers label").evaluate_all("all => all.map(a => a.style.getPropertyValue('--colour'))")
    assert len(set(tints)) == len(tints) > 10
    expect(page.get_by_role("checkbox", name="dp", exact=True)).to_be_disabled()
    page.get_by_text("Why some cannot take this model").tap()
    expect(page.get_by_text("dp: its graph has a cycle.")).to_be_visible()


def test_a_picture_of_ones_own_is_segmented_by_keyboard_and_downloaded(page):
    upload(page, halves())
    page.get_by_role("radio", name="Denoise").press("ArrowRight")
    chosen = page.locator("[name=task]:checked + span")
    expect(chosen).to_have_css("outline-style", "dashed")
    for control in ("Smoothness", "Labels"):
        page.keyboard.press("Tab")
        expect(page.get_by_role("slider", name=control)).to_be_focused()
        page.keyboard.press("Home")
    expect(chosen).to_have_css("outline-style", "none")
    assert energies(page) == {"hcf": 0}
    assert np.array_equal(saved_picture(page, "hcf"), halves())
    assert np.array_equal(saved_numbers(page, "hcf"), halves()[..., 0] == 200)
    assert downloaded(page, "Download hcf as numbers").suggested_filename == "mine-hcf.csv"

    page.get_by_role("slider", name="Smoothness").press("End")
    page.get_by_role("checkbox", name="icm", exact=True).press("Space")
    page.get_by_role("checkbox", name="hcf", exact=True).press("Space")
    assert list(energies(page)) == ["icm"]


def test_small_patches_keep_their_own_colours_and_a_flat_drawing_has_a_short_energy(visit):
    page = visit(task="segment", labels=4, chosen=["expansion"])
    picture = np.full((90, 120, 3), 255, np.uint8)
    for column, colour in [(20, (200, 0, 0)), (60, (0, 200, 0)), (100, (0, 0, 200))]:
        picture[disc((90, 120), (45, column), 8)] = colour
    with page.expect_request("**/v1/fit"):
        upload(page, picture)
    settle(page)
    assert np.array_equal(colours(page, "[data-solver=expansion] canvas"), picture)
    expect(page.locator("[data-field=energy]")).to_have_text(re.compile(r"^[\d.]{1,6}$"))


def test_pictures_that_would_show_nothing_are_mended_or_refused(page):
    shape = disc((40, 60), (20, 30), 12)
    upload(page, np.dstack([np.full((40, 60, 3), 255), 255 * shape]).astype(np.uint8))
    settle(page)
    assert np.array_equal(saved_numbers(page, "hcf"), shape)

    upload(page, np.arange(100_000, dtype=np.uint32).astype(np.uint8)[:, None], "thread.png")
    expect(page.locator("#problem")).to_have_text(re.compile(r"thread.png is (1 × 100,000 pixels|not a picture)"))
    upload(page, np.zeros((9, 9, 4), np.uint8), "empty.png")
    expect(page.locator("#problem")).to_contain_text("empty.png is all one colour")
    files = "() => { const t = new DataTransfer(); t.items.add(new File(['text'], '<b>notes</b>.txt')); return t }"
    page.dispatch_event("body", "drop", {"dataTransfer": page.evaluate_handle(files)})
    expect(page.locator("#problem")).to_contain_text("<b>notes</b>.txt is not a picture")

    # The last good picture stays.
    assert energies(page)
    expect(page.locator("#input-note")).to_contain_text("60 × 40 pixels")
    page.get_by_role("button", name="Dismiss").click()
    expect(page.locator("#problem")).to_be_empty()
    upload(page, halves().repeat(50, 0).repeat(50, 1))
    expect(page.locator("#input-note")).to_contain_text("Shrunk from 1,500 × 1,000 to 339 × 226 pixels")


def test_copied_code_gives_the_cards_energy_or_says_that_it_will_not(visit):
    page = visit(task="segment", labels=3, seconds=0.5, chosen=["hcf", "anneal"])
    shown = energies(page)["hcf"]
    page.get_by_role("button", name="Code for hcf", exact=True).click()
    expect(page.locator("#code code")).not_to_contain_text("will differ")
    assert json.loads(run_copied_code(page, "curl"))["energy"] == pytest.approx(shown, rel=1e-5)
    assert number(run_copied_code(page, "Python")) == pytest.approx(shown, rel=1e-5)
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Code for anneal").click()
    expect(page.locator("#code code")).to_contain_text("The energy will differ from run to run.")
    page.keyboard.press("Escape")

    def leave_no_time(route):
        route.continue_(post_data=json.dumps(route.request.post_data_json | {"stop": {"seconds": 0}}))

    page.route("**/v1/solve", leave_no_time)
    page.get_by_role("checkbox", name="anneal").uncheck()
    expect(page.locator("[data-solver=hcf] .note")).to_have_text("Cut off by the clock at 500 ms.")
    page.get_by_role("button", name="Code for hcf", exact=True).click()
    expect(page.locator("#code code")).to_contain_text("# Cut off by the clock")


def test_only_the_playgrounds_own_files_are_served(api):
    assert api.get("/playground/main.js").headers["content-type"].startswith("text/javascript")
    for name in ("absent.js", "..%2Fmain.py", "conftest.py"):
        assert api.get(f"/playground/{name}").json()["code"] == "not_found"
