"""What a user does with the playground, and what they see there."""

import base64
import io
import os
import re
import subprocess
import sys

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from tests.support.servers import program

KEY = "a-key-for-the-playground"
PREFIX = "/tools/mrf"


def settle(page):
    expect(page.locator("#outcome")).to_have_attribute("aria-busy", "false")


def number(text):
    return float(re.search(r"-?\d[\d,]*\.?\d*", text)[0].replace(",", ""))


def energies(page):
    """Each card's energy, once all the solvers have run."""
    settle(page)
    expect(page.locator(".card.stale[data-solver]")).to_have_count(0)
    cards = page.locator(".card[data-solver]").all()
    return {
        card.get_attribute("data-solver"): number(card.locator("[data-field=energy]").inner_text()) for card in cards
    }


def colours(page, canvas):
    """Rows × columns × 3."""
    url = page.locator(canvas).evaluate("canvas => canvas.toDataURL()")
    return np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))[..., :3]


def upload(page, picture, name="mine.png"):
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "png")
    page.locator("#file").set_input_files({"name": name, "mimeType": "image/png", "buffer": file.getvalue()})


def halves():
    """Red on the left and blue on the right, with one blue speck in the red."""
    picture = np.full((20, 30, 3), (200, 30, 30), np.uint8)
    picture[:, 15:] = picture[5, 5] = (30, 30, 200)
    return picture


def disc(shape, centre, radius):
    rows, columns = np.indices(shape)
    return np.hypot(rows - centre[0], columns - centre[1]) < radius


def downloaded(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return download.value


def saved_numbers(page, title):
    return np.loadtxt(downloaded(page, f"Download {title} as numbers").path(), delimiter=",")


def saved_picture(page, title):
    return np.array(Image.open(downloaded(page, f"Download {title} as a PNG").path()))[..., :3]


def run_copied_code(page, language):
    """What the code in the open dialog prints."""
    page.get_by_role("radio", name=language).check()
    page.get_by_role("button", name="Copy").click()
    expect(page.locator("#code .note")).to_have_text("Copied.")
    code = page.evaluate("navigator.clipboard.readText()")
    assert KEY not in code
    command = sys.executable if language == "Python" else program("sh")
    environment = os.environ | {"LABELFIELD_API_KEY": KEY}
    return subprocess.run([command], input=code, env=environment, capture_output=True, text=True, check=True).stdout


def expect_dimmed(locator, dimmed=True):
    expect(locator).to_have_css("opacity", "0.35" if dimmed else "1")


def hold(page, pattern):
    """Holds back the matching requests. Returns the list that they gather in."""
    held = []
    page.route(pattern, lambda route: held.append(route))
    return held


def wait_until(page, condition):
    """The browser's events arrive only while Playwright has control, so a plain sleep would not do."""
    for _ in range(1500):
        if condition():
            return
        page.wait_for_timeout(20)
    raise TimeoutError("Nothing happened in 30 s.")
