"""The HTTP clients of other languages, with their default settings, and the bodies that they may send."""

import gzip
import json
import socket
import subprocess
import time

import httpx
import pytest

from tests.support.jobs import GZIP, TEXTBOOK, gzipped, refusal, volume
from tests.support.servers import environment_for, program

# Each caller posts the files that it is given, over one connection, and prints each answer on a line.
JAVA = """
import java.net.URI;
import java.net.http.*;
import java.nio.file.*;

class Caller {
    public static void main(String[] words) throws Exception {
        var client = HttpClient.newHttpClient();
        for (int i = 1; i < words.length; i++) {
            var file = Path.of(words[i]);
            // A stream's length is unknown, so it is sent in chunks.
            var stream = Files.newInputStream(file);
            var body = i % 2 == 1 ? HttpRequest.BodyPublishers.ofFile(file)
                                  : HttpRequest.BodyPublishers.ofInputStream(() -> stream);
            var request = HttpRequest.newBuilder(URI.create(words[0])).POST(body).build();
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
        }
    }
}
"""
NODE = """
import { readFileSync } from "node:fs";

const [url, ...files] = process.argv.slice(2);
for (const [number, file] of files.entries()) {
  const form = new FormData();
  form.append("request", new Blob([readFileSync(file)]));
  const response = await fetch(url, { method: "POST", body: number % 2 ? form : readFileSync(file) });
  console.log(await response.text());
}
"""
# Above 1 MiB, curl also waits for `100 Continue`.
LARGE = {"model": {"unary": {"costs": [[1.0, 2.0]] * 100_000}}, "solver": "icm"}


def java(folder, url, files):
    (folder / "Caller.java").write_text(JAVA)
    return [program("java"), "-XX:TieredStopAtLevel=1", "Caller.java", url, *files]


def node(folder, url, files):
    (folder / "caller.mjs").write_text(NODE)
    return [program("node"), "caller.mjs", url, *files]


def curl(folder, url, files):
    calls = [["--next", "--http2", "--noproxy", "*", "-sS", "-w", "\\n", "--data-binary", f"@{f}", url] for f in files]
    return [program("curl"), *[word for call in calls for word in call][1:]]


@pytest.mark.parametrize("caller", [java, node, curl])
def test_other_languages_are_served(server, tmp_path, caller):
    for name, request in ("small", TEXTBOOK), ("large", LARGE):
        (tmp_path / name).write_text(json.dumps(request))
    command = caller(tmp_path, f"{server.url}/v1/solve", ["small", "small", "large", "large", "small"])
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment_for(tmp_path), timeout=60)
    assert [json.loads(line).get("energy") for line in printed.splitlines()] == [13, 13, 100_000, 100_000, 13]
    assert not server.logged("Unsupported upgrade")


@pytest.mark.parametrize("piece", [7, 10_000])
@pytest.mark.parametrize("offer", ["h2c", "websocket"])
def test_an_offered_upgrade_is_declined_wherever_the_packets_end(server, piece, offer):
    body = json.dumps(TEXTBOOK)
    request = f"POST /v1/solve HTTP/1.1\r\nHost: localhost\r\nUpgrade: {offer}\r\nContent-Length: {len(body)}\r\n"
    both = f"{request}Connection: Upgrade\r\n\r\n{body}{request}Connection: Upgrade, close\r\n\r\n{body}".encode()
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), timeout=20) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for start in range(0, len(both), piece):
            connection.sendall(both[start : start + piece])
            time.sleep(0.0005)
        answers = b""
        while answers.count(b"HTTP/1.1 ") < 2 and (more := connection.recv(1 << 16)):
            answers += more
    assert answers.count(b"HTTP/1.1 200 OK") == 2


def test_a_gzipped_body_gives_what_a_plain_one_does(http):
    assert http.post("/v1/solve", **gzipped(json=TEXTBOOK)).json()["energy"] == 13
    assert http.post("/v1/solve", **gzipped(json=LARGE)).json()["energy"] == 100_000
    files, best = volume(100_000)
    assert http.post("/v1/solve", **gzipped(files=files)).json()["labeling"] == best
    text = json.dumps(TEXTBOOK).encode()
    members = gzip.compress(text[:20]) + gzip.compress(b"") + gzip.compress(text[20:])
    for content in members, (bytes([byte]) for byte in members):
        assert http.post("/v1/solve", content=content, headers=GZIP).json()["energy"] == 13


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (gzip.decompress, "not gzip"),
        (lambda packed: b"", "cut short"),
        (lambda packed: packed[:-3], "cut short"),
        (lambda packed: packed[:-8] + bytes(8), "damaged"),
        (lambda packed: packed + b"more", "damaged"),
    ],
)
def test_a_bad_gzipped_body_is_refused(http, spoil, cause):
    response = http.post("/v1/solve", content=spoil(gzipped(json=TEXTBOOK)["content"]), headers=GZIP)
    assert refusal(response) == (400, "malformed")
    assert cause in response.json()["detail"]


@pytest.mark.parametrize("encoding", ["br", "deflate", "gzip, gzip"])
def test_another_encoding_gets_415(http, encoding):
    response = http.post("/v1/solve", json=TEXTBOOK, headers={"Content-Encoding": encoding})
    assert (refusal(response), response.headers["accept-encoding"]) == ((415, "unsupported_encoding"), "gzip")


@pytest.mark.parametrize(
    ("path", "allowed"),
    [("/v1/jobs", "GET, POST"), ("/v1/jobs/abc", "DELETE, GET"), ("/v1/solve", "POST"), ("/openapi.json", "GET, HEAD")],
)
def test_allow_lists_every_method(http, path, allowed):
    response = http.put(path)
    assert (refusal(response), response.headers["allow"]) == ((405, "method_not_allowed"), allowed)


def test_operation_ids_suit_a_generated_client(http):
    paths = http.get("/openapi.json").json()["paths"]
    ids = [operation["operationId"] for path in paths.values() for operation in path.values()]
    assert len(set(ids)) == len(ids)
    assert {"solve", "batch", "submit_job", "get_job_result"} <= set(ids)
