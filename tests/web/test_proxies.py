"""The service behind a real nginx with TLS and a path prefix, and called by pages of other origins."""

import re
import ssl
import subprocess

import httpx
import pytest

from app.errors import Forbidden
from app.settings import Settings
from app.web.access import Access
from app.web.proxies import Proxies
from tests.support.jobs import TEXTBOOK, refusal
from tests.support.servers import chromium, eventually, free_port, program, running_server

KEY = "a-key-behind-the-proxy"
BEARER = {"Authorization": f"Bearer {KEY}"}
# One site for each way in which a prefix reaches the service: a header, or the setting with the path cut or whole.
SITES = {
    "forwarded": "proxy_pass {plain}/; proxy_set_header X-Forwarded-Prefix /tools/mrf;",
    "removed": "proxy_pass {prefixed}/;",
    "kept": "proxy_pass {prefixed};",
}
SITE = """
server {{
    listen 127.0.0.1:{port} ssl;
    location /tools/mrf/ {{ {passing} proxy_set_header Host $http_host; proxy_http_version 1.1; }}
}}
"""
NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    ssl_certificate certificate.pem;
    ssl_certificate_key key.pem;
    {sites}
}}
"""


@pytest.fixture(scope="module")
def prefixed(tmp_path_factory):
    settings = {"API_KEYS": KEY, "PATH_PREFIX": "/tools/mrf/", "ALLOWED_HOSTS": "friend.localhost", "JOB_SLOTS": "0"}
    environment = {f"LABELFIELD_{name}": value for name, value in settings.items()}
    with running_server(tmp_path_factory.mktemp("prefixed"), **environment) as running:
        yield running


@pytest.fixture(scope="module")
def nginx(server, prefixed, tmp_path_factory):
    """Each site's port, and a TLS context that trusts them."""
    folder, ports = tmp_path_factory.mktemp("nginx"), {site: free_port() for site in SITES}
    certify = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out certificate.pem"
    certify += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *certify.split()], cwd=folder, check=True, capture_output=True)
    sites = [
        SITE.format(port=ports[site], passing=passing.format(plain=server.url, prefixed=prefixed.url))
        for site, passing in SITES.items()
    ]
    (folder / "nginx.conf").write_text(NGINX.format(sites="".join(sites)))
    with subprocess.Popen([program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            eventually((folder / "nginx.pid").exists, 10)
            yield ports, ssl.create_default_context(cafile=folder / "certificate.pem")
        finally:
            process.terminate()


@pytest.fixture(params=SITES)
def outside(request, nginx):
    ports, trust = nginx
    url = f"https://127.0.0.1:{ports[request.param]}"
    with httpx.Client(base_url=url, headers=BEARER, verify=trust, trust_env=False, timeout=60) as client:
        yield client


def test_the_docs_and_the_playground_find_their_files(outside):
    for path in "/tools/mrf/docs", "/tools/mrf/":
        page = outside.get(path)
        links = re.findall(r"""(?:src="|href="|url: ')([^"'#]+\.\w+)["']""", page.text)
        assert len(links) >= 4
        assert {outside.get(page.url.join(link)).status_code for link in links} == {200}
    assert outside.get("/tools/mrf/openapi.json").json()["servers"] == [{"url": "/tools/mrf"}]


def test_a_job_is_where_its_location_says(outside):
    submitted = outside.post("/tools/mrf/v1/jobs", json=TEXTBOOK)
    assert outside.get(submitted.headers["location"]).json()["id"] == submitted.json()["id"]
    assert outside.delete(submitted.headers["location"]).status_code == 204


def test_a_last_slash_redirects_within_https_and_the_prefix(outside):
    response = outside.post("/tools/mrf/v1/solve/?a=%20", json=TEXTBOOK, follow_redirects=True)
    assert response.url == outside.base_url.join("/tools/mrf/v1/solve?a=%20")
    assert response.json()["energy"] == 13


@pytest.mark.parametrize("prefix", ["", "/tools/mrf"])
def test_a_prefix_changes_nothing_about_keys_or_probes(prefixed, prefix):
    with prefixed.client() as http:
        assert http.get(f"{prefix}/readyz").status_code == 200
        assert refusal(http.post(f"{prefix}/v1/solve", json=TEXTBOOK)) == (401, "unauthorized")
        assert refusal(http.get(f"{prefix}/v1/jobs")) == (401, "unauthorized")
        assert refusal(http.get("/tools/mrf/tools/mrf/v1/jobs")) == (404, "not_found")
        assert http.get("/tools/mrf").headers["location"] == "/tools/mrf/"


@pytest.mark.parametrize(
    ("peer", "sent", "used"),
    [("10.0.0.7", b"/mrf/", "/mrf"), ("127.0.0.1", b"/mrf", ""), ("10.0.0.7", b'/"x', ""), ("10.0.0.7", b"//x", "")],
)
def test_only_a_plain_prefix_from_a_trusted_proxy_is_used(peer, sent, used):
    scope = {"path": "/docs", "root_path": "", "client": (peer, 1234)}
    assert Proxies(Settings(trusted_proxies="10.0.0.0/8")).apply_prefix(scope, {b"x-forwarded-prefix": sent}) == "/docs"
    assert (scope["root_path"], scope["path"]) == (used, f"{used}/docs")


def test_a_forwarded_host_admits_its_own_pages_only_where_any_host_is_served():
    headers = {b"host": b"127.0.0.1:8000", b"origin": b"https://mrf.example", b"x-forwarded-host": b"mrf.example, b"}
    proxies = Proxies(Settings(trusted_proxies="10.0.0.7"))
    assert proxies.forwarded_host({"client": ("10.0.0.8", 1234)}, headers) is None
    forwarded = proxies.forwarded_host({"client": ("10.0.0.7", 1234)}, headers)
    assert Access(Settings(api_keys=(), auth=False)).owner("/v1/solve", headers, forwarded)
    with pytest.raises(Forbidden):
        Access(Settings(api_keys=(), auth=True)).owner("/v1/solve", headers, forwarded)


def test_a_browser_lets_only_the_pages_of_listed_hosts_call(prefixed):
    call = """async ([url, headers, request]) => {
        const response = await fetch(url, {method: "POST", headers, body: JSON.stringify(request)}).catch(() => null);
        return response && [response.status, response.headers.has("X-Request-ID"), (await response.json()).energy];
    }"""
    with chromium() as browser:
        page = browser.new_page()

        def from_page(host, headers):
            page.goto(prefixed.url.replace("127.0.0.1", host) + "/healthz")
            return page.evaluate(call, [f"{prefixed.url}/v1/solve", headers, TEXTBOOK])

        assert from_page("friend.localhost", BEARER) == [200, True, 13]
        assert from_page("friend.localhost", {}) == [401, True, None]
        assert from_page("stranger.localhost", BEARER) is None
