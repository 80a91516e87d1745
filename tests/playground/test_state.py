"""What is shown agrees with the controls, whatever the service, the clock or the user does in between."""

import pytest
from playwright.sync_api import expect

from tests.playground.pages import KEY, energies, expect_dimmed, halves, hold, settle, upload, wait_until

NO_ANSWER = "The service does not answer"


def test_in_an_outage_old_results_are_dimmed_and_afterwards_the_page_catches_up(page):
    before = energies(page)
    page.context.set_offline(True)
    page.get_by_role("slider", name="Smoothness").press("End")
    expect(page.locator("#problem")).to_contain_text(NO_ANSWER)
    for part in ("[data-solver=hcf] canvas", "[data-field=gap]", "#chart"):
        expect_dimmed(page.locator(part))
    expect(page.get_by_role("button", name="Download hcf as a PNG")).to_be_disabled()
    expect(page.locator("#verdict")).to_have_text("Waiting for the service…")
    for place in ("header", "footer"):
        page.locator(place).scroll_into_view_if_needed()
        expect(page.locator("#problem")).to_be_in_viewport(ratio=1)
    page.context.set_offline(False)
    assert energies(page)["hcf"] > before["hcf"]
    expect(page.locator("#problem")).to_be_empty()


@pytest.mark.parametrize("fault", ["down", "proxy", "hung"])
def test_a_sample_that_is_chosen_in_an_outage_comes_after_it(page, fault):
    settle(page)
    held = []
    answer = {
        "down": lambda route: route.abort(),
        "proxy": lambda route: route.fulfill(status=502, body="<h1>Bad</h1>"),
    }
    page.route("**/*", answer.get(fault, lambda route: held.append(route)))
    page.get_by_role("radio", name="Coins").check()
    expect(page.locator("#problem")).to_contain_text(NO_ANSWER)
    page.unroute_all(behavior="ignoreErrors")
    expect(page.locator("#input-note")).to_contain_text("4 colours")
    assert energies(page)
    expect(page.locator("#problem")).to_be_empty()


def test_work_that_failed_can_be_tried_again(page):
    settle(page)
    page.route("**/v1/inspect", lambda route: route.fulfill(status=500, json={"detail": "<b>It</b> failed."}), times=1)
    page.get_by_role("slider", name="Smoothness").press("End")
    expect(page.locator("#problem")).to_have_text("<b>It</b> failed.")
    expect_dimmed(page.locator("[data-solver=hcf] canvas"))
    page.get_by_role("button", name="Try again").click()
    assert energies(page)
    expect(page.locator(".banner")).to_be_hidden()


def test_a_slow_solver_shows_nothing_of_the_last_picture_as_its_own(page):
    settle(page)
    held = hold(page, "**/v1/solve")
    page.get_by_role("radio", name="Coins").check()
    wait_until(page, lambda: held)
    expect(page.locator("#verdict")).to_have_text("Solving…")
    expect(page.locator("#chart .curve")).to_have_count(0)
    expect_dimmed(page.locator("[data-solver=hcf] canvas"))


def test_a_slow_upload_shows_that_it_is_loading_and_loses_to_a_later_sample(page):
    settle(page)
    page.evaluate("""() => {
        const read = createImageBitmap;
        const allowed = new Promise((resolve) => (window.finishUpload = resolve));
        window.createImageBitmap = (blob) => blob.name ? (window.upload = allowed.then(() => read(blob))) : read(blob);
    }""")
    upload(page, halves(), "<i>huge.png")
    expect(page.locator("#progress")).to_have_text("Reading <i>huge.png…")
    page.get_by_role("radio", name="Coins").check()
    page.evaluate("async () => { finishUpload(); await upload }")
    settle(page)
    expect(page.locator("#input-note")).to_contain_text("256 × 192 pixels. 4 colours")
    expect(page.get_by_role("slider", name="Added noise")).to_have_value("20")
    expect(page.get_by_role("radio", name="Coins")).to_be_checked()


def test_going_back_from_the_docs_solves_the_picture_that_is_ringed(page):
    page.get_by_role("radio", name="Coffee").check()
    before = energies(page)
    page.get_by_role("link", name="API docs").click()
    expect(page).to_have_title("Labelfield API")
    page.go_back()
    expect(page.get_by_role("radio", name="Coffee")).to_be_checked()
    assert energies(page) == before


def test_the_right_key_works_after_wrong_ones_however_late_they_are_refused(visit):
    page = visit(key="", labels=2, chosen=["hcf"])
    field = page.locator("#key-text")

    def enter(key):
        expect(field).to_be_focused()
        page.keyboard.type(key)
        page.keyboard.press("Enter")

    field.fill("half a thought")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#problem")).to_contain_text("needs an API key")
    page.get_by_role("button", name="API key").click()
    expect(field).to_be_empty()
    enter("wrong")
    expect(page.locator("#key-problem")).to_contain_text("does not know this key")

    late = []

    def hold_if_slow(route):
        if route.request.headers.get("authorization") == "Bearer slow":
            late.append(route)
        else:
            route.continue_()

    page.route("**/v1/**", hold_if_slow)
    enter("slow")
    wait_until(page, lambda: any(route.request.url.endswith("solve") for route in late))
    page.get_by_role("button", name="API key").click()
    enter(KEY)
    assert energies(page)
    for route in late:
        route.fulfill(status=401)
    expect(page.locator("#step-count")).to_contain_text("Step 0 of")
    expect(page.locator("#key")).to_be_hidden()
    expect(page.locator("#problem")).to_be_empty()
