"""The boards that step through HCF and ICM."""

import json

import numpy as np
from playwright.sync_api import expect

from tests.playground.pages import expect_dimmed, saved_numbers, settle


def board(page, name):
    return page.locator(f"#board-{name} .board span").evaluate_all("cells => cells.map(cell => cell.dataset.label)")


def test_the_steps_are_the_services_own(page, api):
    expect(page.locator("#step-count")).to_contain_text("Step 0 of")
    page.get_by_role("button", name="Code for HCF's steps").click()
    model = json.loads(page.locator("#code code").inner_text().split("JSON")[1].removeprefix("'"))["model"]
    page.keyboard.press("Escape")
    hcf, icm = (api.post("/v1/solve", json={"model": model, "solver": name}).json() for name in ("hcf", "icm"))

    assert set(board(page, "hcf")) == {""}
    for _ in range(3):
        page.get_by_role("button", name="Step forward").press("Enter")
    committed = {site: int(label) for site, label in enumerate(board(page, "hcf")) if label}
    assert committed == {row["site"]: row["label"] for row in hcf["trace"][1:4]}
    page.get_by_role("button", name="Play").click()
    expect(page.locator("#step-count")).not_to_contain_text("Step 3 of")
    page.get_by_role("slider", name="Step").press("End")
    for name, result in [("hcf", hcf), ("icm", icm)]:
        assert list(map(int, board(page, name))) == np.ravel(result["labeling"]).tolist()
        assert saved_numbers(page, f"{name.upper()}'s steps").tolist() == result["labeling"]
    assert hcf["energy"] < icm["energy"]
    expect(page.locator("#board-icm .note")).to_contain_text("above HCF")


def test_the_slider_stays_with_the_boards_until_new_noise_comes_and_a_tie_reads_as_one(page):
    page.get_by_role("slider", name="Step").fill("40")
    before = board(page, "hcf")
    page.context.set_offline(True)
    page.get_by_role("button", name="New noise").click()
    expect(page.locator("#problem")).to_contain_text("does not answer")
    expect(page.get_by_role("slider", name="Step")).to_have_value("40")
    expect_dimmed(page.locator("#board-hcf .board"))
    assert board(page, "hcf") == before

    def with_a_tie(route):
        result = route.fetch().json()
        result["trace"][1]["stability"] = -4.4e-16
        route.fulfill(json=result)

    page.route("**/v1/solve", with_a_tie)
    page.context.set_offline(False)
    expect(page.get_by_role("slider", name="Step")).to_have_value("0")
    assert set(board(page, "hcf")) == {""}
    page.get_by_role("button", name="Step forward").click()
    expect(page.locator("#board-hcf .note")).to_contain_text("which ties with")


def test_a_phone_can_read_the_numbers_and_needs_no_sideways_scrolling(page):
    page.set_viewport_size({"width": 340, "height": 700})
    page.get_by_role("slider", name="Step").fill("100")
    cell = page.locator("#board-hcf .current")
    assert cell.evaluate("cell => parseFloat(getComputedStyle(cell).fontSize)") >= 11
    assert cell.evaluate("cell => cell.scrollWidth <= cell.clientWidth")
    for task in ("Denoise", "Paint"):
        page.get_by_role("radio", name=task).check()
        settle(page)
        assert page.evaluate("document.documentElement.scrollWidth") == 340
