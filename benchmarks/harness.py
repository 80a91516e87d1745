"""What the benchmarks share: a service, timing, requests with binary parts, and tables."""

import io
import json
import statistics
import tempfile
import threading
import time
from contextlib import contextmanager

import numpy as np
import psutil

from tests.support.servers import running_server


@contextmanager
def service(**environment):
    with tempfile.TemporaryDirectory() as folder, running_server(folder, **environment) as server:
        server.wait_for_jobs()
        yield server


def timed(call, runs=5):
    """The median seconds of `call`, and what it last returned."""
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        value = call()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), value


def npy(array):
    content = io.BytesIO()
    np.save(content, array)
    return content.getvalue()


def multipart(request):
    """The files of a multipart request, with each NumPy array in `request` as a part."""
    files = {}

    def part(array):
        name = f"array{len(files)}"
        # httpx sends a file object in pieces, which for large parts is much quicker than sending bytes.
        files[name] = (name, io.BytesIO(npy(array)))
        return {"part": name}

    return {"request": ("request.json", json.dumps(request, default=part))} | files


def post(client, files, path="/v1/solve"):
    response = client.post(path, files=files)
    if not response.is_success:
        raise RuntimeError(response.text)
    return response.json()


def peak_memory(server, call):
    """The most bytes that the service held above its idle size during `call`, and what `call` returned."""
    process, done = psutil.Process(server.process.pid), threading.Event()
    sizes = [process.memory_info().rss]

    def sample():
        while not done.wait(0.001):
            sizes.append(process.memory_info().rss)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        value = call()
    finally:
        done.set()
        sampler.join()
    return max(sizes) - sizes[0], value


def header(*columns):
    row(*columns)
    print("|" + "---|" * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def ms(seconds):
    return f"{1000 * seconds:,.0f} ms" if seconds >= 0.01 else f"{1000 * seconds:.1f} ms"
