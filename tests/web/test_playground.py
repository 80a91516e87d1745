"""The playground in a real Chromium, against a service that needs a key."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import running_server

KEY = "a-key-for-the-playground"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        names = ("chromium", "chromium-browser", "google-chrome", playwright.chromium.executable_path)
        if not (path := next(filter(None, map(shutil.which, names)), None)):
            pytest.skip("No Chromium: put `chromium` on the PATH, or run `playwright install chromium`.")
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def locked(browser, tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("locked"), LABELFIELD_API_KEYS=KEY) as server:
        yield server


@pytest.fixture
def page(browser, locked):
    """With the key entered, by keyboard. The test fails if a script does, or if anything loads from elsewhere."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(locked.url) or faults.append(request.url))
    page.goto(locked.url)
    enter_key(page, KEY)
    yield page
    context.close()
    assert not faults


def enter_key(page, key):
    expect(page.locator("#key-text")).to_be_focused()
    page.locator("#key-text").fill(key)
    page.keyboard.press("Enter")


def energies(page):
    """Each card's energy, once all the solvers have run."""
    expect(page.locator("#outcome")).to_have_attribute("aria-busy", "false")
    assert not any(page.locator(".card[data-solver] .note").all_inner_texts())
    cards = page.locator(".card[data-solver]").all()
    return {
        card.get_attribute("data-solver"): number(card.locator("[data-field=energy]").inner_text()) for card in cards
    }


def number(text):
    return float(re.search(r"\d[\d,]*\.?\d*", text)[0].replace(",", ""))


def colours(page, solver):
    pixels = "canvas => [...canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data]"
    return np.reshape(page.locator(f".card[data-solver={solver}] canvas").evaluate(pixels), (-1, 4))[:, :3]


def upload(page, tmp_path):
    """Red on the left and blue on the right, with one blue speck in the red."""
    picture = np.full((20, 30, 3), (200, 30, 30), np.uint8)
    picture[:, 15:] = picture[5, 5] = (30, 30, 200)
    Image.fromarray(picture).save(tmp_path / "halves.png")
    page.locator("#file").set_input_files(tmp_path / "halves.png")
    expect(page.locator("#input-note")).to_contain_text("30 × 20")
    return picture


def test_the_first_sample_shows_solvers_curves_and_a_bound(page):
    found = energies(page)
    assert len(found) >= 4
    assert number(page.locator("#verdict").inner_text()) <= min(found.values()) < found["hcf"] < found["icm"]
    expect(page.locator("#chart .curve[data-solver]")).to_have_count(len(found))
    expect(page.locator("#chart .best.bound")).to_have_count(1)
    expect(page.get_by_role("checkbox", name="dp", exact=True)).to_be_disabled()
    assert 2 < len(np.unique(colours(page, "trws"), axis=0)) <= 24


def test_a_picture_of_ones_own_is_segmented_and_the_keyboard_moves_the_slider(page, tmp_path):
    picture = upload(page, tmp_path)
    page.get_by_role("radio", name="Denoise").press("ArrowRight")
    for control in ("Smoothness", "Labels"):
        page.keyboard.press("Tab")
        expect(page.get_by_role("slider", name=control)).to_be_focused()
        page.keyboard.press("Home")
    assert set(energies(page).values()) == {0}
    assert (colours(page, "hcf") == picture.reshape(-1, 3)).all()
    page.get_by_role("slider", name="Smoothness").press("End")
    assert min(energies(page).values()) > 0
    page.get_by_role("checkbox", name="icm", exact=True).press("Space")
    assert "icm" not in energies(page)


def test_a_dropped_file_that_is_no_picture_is_named_as_text(page):
    energies(page)
    files = "() => { const t = new DataTransfer(); t.items.add(new File(['text'], '<b>notes</b>.txt')); return t }"
    page.dispatch_event("body", "drop", {"dataTransfer": page.evaluate_handle(files)})
    expect(page.locator("#problem")).to_contain_text("<b>notes</b>.txt is not a picture")


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("sh")), reason="needs curl and sh")
def test_copied_code_gives_the_same_energy_and_holds_no_key(page, tmp_path):
    page.get_by_role("radio", name="Coffee").check()
    shown = energies(page)["hcf"]
    page.get_by_role("button", name="Code for hcf", exact=True).click()
    for language, command in [("curl", ["sh"]), ("Python", [sys.executable])]:
        page.get_by_role("radio", name=language).check()
        page.get_by_role("button", name="Copy").click()
        expect(page.locator("#code .note")).to_have_text("Copied.")
        code = page.evaluate("navigator.clipboard.readText()")
        assert KEY not in code
        environment = os.environ | {"LABELFIELD_API_KEY": KEY}
        out = subprocess.run(command, input=code, env=environment, capture_output=True, text=True, check=True).stdout
        assert (json.loads(out)["energy"] if language == "curl" else number(out)) == pytest.approx(shown, rel=1e-5)


def test_the_steps_are_the_services_own(page, locked):
    def board(name):
        return page.locator(f"#board-{name} .board span").evaluate_all("cells => cells.map(cell => cell.dataset.label)")

    expect(page.locator("#step-count")).to_contain_text("Step 0 of")
    page.get_by_role("button", name="Code for HCF's steps").click()
    model = json.loads(page.locator("#code code").inner_text().split("JSON")[1].removeprefix("'"))["model"]
    page.keyboard.press("Escape")
    with locked.client(headers={"Authorization": f"Bearer {KEY}"}) as http:
        hcf, icm = (http.post("/v1/solve", json={"model": model, "solver": name}).json() for name in ("hcf", "icm"))

    assert set(board("hcf")) == {""}
    for _ in range(3):
        page.get_by_role("button", name="Step forward").press("Enter")
    committed = {site: int(label) for site, label in enumerate(board("hcf")) if label}
    assert committed == {row["site"]: row["label"] for row in hcf["trace"][1:4]}
    page.get_by_role("button", name="Play").click()
    expect(page.locator("#step-count")).not_to_contain_text("Step 3 of")
    page.get_by_role("slider", name="Step").press("End")
    for name, result in [("hcf", hcf), ("icm", icm)]:
        assert list(map(int, board(name))) == np.ravel(result["labeling"]).tolist()
    assert hcf["energy"] < icm["energy"]
    expect(page.locator("#board-icm .note")).to_contain_text("above HCF")


def test_a_wrong_key_is_asked_for_again_and_a_phone_needs_no_sideways_scrolling(page, tmp_path):
    page.set_viewport_size({"width": 340, "height": 700})
    page.get_by_role("button", name="API key").click()
    enter_key(page, "wrong")
    expect(page.locator("#key-problem")).to_contain_text("does not know this key")
    enter_key(page, KEY)
    upload(page, tmp_path)
    assert energies(page)
    expect(page.locator("#problem")).to_be_empty()
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_only_the_playgrounds_own_files_are_served(http):
    assert http.get("/playground/main.js").headers["content-type"].startswith("text/javascript")
    for name in ("absent.js", "..%2Fmain.py", Path(__file__).name):
        assert http.get(f"/playground/{name}").json()["code"] == "not_found"
