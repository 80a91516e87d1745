"""The page at /docs, and the examples and samples that it shows."""

import pytest
from playwright.sync_api import expect

from tests.playground.pages import KEY

PROBLEM = "application/problem+json"


def test_a_uai_file_is_solved_as_the_form_stands_and_json_works_again_afterwards(visit):
    page = visit("docs")
    page.set_extra_http_headers({"Authorization": f"Bearer {KEY}"})
    page.locator(".opblock-summary-path[data-path='/v1/solve']").click()
    page.get_by_role("button", name="Try it out").click()

    def executed():
        with page.expect_response("**/v1/solve") as response:
            page.get_by_role("button", name="Execute").click()
        return response.value.json()

    for _ in range(2):
        page.get_by_label("Request content type").select_option("multipart/form-data")
        file = {"name": "two.uai", "mimeType": "text/plain", "buffer": b"MARKOV 2  2 3  1  2 0 1  6  1 2 3 4 9 6"}
        page.locator("[data-property-name=uai] input[type=file]").set_input_files(file)
        assert executed().get("labeling") == [1, 1]
        page.get_by_label("Request content type").select_option("application/json")
        assert executed().get("energy") == 13

    page.get_by_role("link", name="Playground").click()
    expect(page).to_have_title("Labelfield playground")


def test_every_example_has_a_name_and_every_error_a_sample(api):
    for operations in api.get("/openapi.json").json()["paths"].values():
        for operation in operations.values():
            if body := operation.get("requestBody"):
                names = body["content"]["application/json"]["examples"]
                assert names
                assert not any(name.startswith("Example") for name in names), "Name it in app/web/openapi.py."
            for status, response in operation["responses"].items():
                if status >= "400":
                    samples = response["content"][PROBLEM]["examples"]
                    assert {sample["value"]["status"] for sample in samples.values()} == {int(status)}


CHAIN = {"unary": {"costs": [[0, 1], [1, 0]]}, "graph": {"type": "chain"}, "pairwise": {"type": "potts"}}


@pytest.mark.parametrize(
    ("method", "path", "sent"),
    [
        ("post", "/v1/solve", {"content": "{"}),
        ("post", "/v1/solve", {"json": {}, "headers": {"Authorization": ""}}),
        ("post", "/v1/solve", {"json": {}, "headers": {"Content-Encoding": "br"}}),
        ("post", "/v1/solve", {"json": {"model": CHAIN, "solvr": "dp"}}),
        ("post", "/v1/solve", {"json": {"model": CHAIN, "solver": "icm", "include": ["messages"]}}),
        ("delete", "/v1/models/{id}", {}),
        ("get", "/v1/jobs/{id}", {}),
        ("get", "/v1/jobs", {"params": {"limit": 0}}),
    ],
)
def test_the_samples_of_errors_are_real(api, method, path, sent):
    answer = api.request(method, path.format(id="0" * 32), **sent).json()
    responses = api.get("/openapi.json").json()["paths"][path][method]["responses"]
    assert responses[str(answer["status"])]["content"][PROBLEM]["examples"][answer["code"]]["value"] == answer
