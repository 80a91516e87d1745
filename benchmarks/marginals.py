"""Time and error of marginals and ln Z on UAI files, with `approximate` set and several time limits.

The error is the Hellinger distance from the exact marginals, as a mean over the sites, as in the UAI competitions. The
exact ones are read from NAME.uai.MAR, in the competitions' format. Without that file the service works them out if it
can. Files are found as `proofs` finds them. An answer that came out exact within the limit shows as "exact".
"""

import numpy as np

from benchmarks.harness import header, ms, multipart, row, service, timed
from benchmarks.proofs import uai_files

LIMITS = (0.1, 1, 3)
# For the exact answer to compare with.
REFERENCE_SECONDS = 60


def hellinger(found, exact):
    distances = [np.linalg.norm(np.sqrt(p) - np.sqrt(q)) for p, q in zip(found, exact, strict=True)]
    return np.mean(distances) / np.sqrt(2)


def published_marginals(path):
    """The word MAR, the number of sites, and for each its number of labels and their probabilities."""
    numbers, rows, position = np.array(path.read_text("utf-8-sig").split()[2:], float), [], 0
    while position < len(numbers):
        count = int(numbers[position])
        rows.append(numbers[position + 1 : position + 1 + count])
        position += 1 + count
    return rows


def _ask(client, name, content, evidence, **request):
    """The seconds of the whole call, and its result, or `None` if it was refused or gave no marginals."""
    scale = "logits" if name.endswith(".LG") else "probs"
    model = {"uai": {"part": "uai"}, "evidence": {"part": "evidence"}, "scale": scale}
    files = multipart({"model": model, "include": ["marginals", "log_partition"], **request})
    files |= {"uai": content, "evidence": evidence}
    seconds, response = timed(lambda: client.post("/v1/solve", files=files, timeout=2 * REFERENCE_SECONDS), 1)
    return seconds, response.json() if response.is_success and response.json()["marginals"] else None


def _verdict(result, marginals, exact):
    if result is None:
        return "no answer"
    if not result["approximate"]:
        return "exact"
    if marginals is None:
        return f"ln Z {result['log_partition']:.2f}"
    verdict = f"{hellinger(result['marginals'], marginals):.4f}"
    return f"{verdict}, ln Z {result['log_partition'] - exact['log_partition']:+.2f}" if exact else verdict


def run(options):
    with service() as server, server.client() as client:
        header("File", "Exact", *(f"Within {limit} s: time and error" for limit in LIMITS))
        for name, content, evidence in uai_files(options):
            seconds, exact = _ask(client, name, content, evidence, stop={"seconds": REFERENCE_SECONDS})
            cells, marginals = [ms(seconds) if exact else "out of reach"], exact and exact["marginals"]
            if options.uai and (published := options.uai / f"{name}.MAR").exists():
                marginals = published_marginals(published)
            for limit in LIMITS:
                seconds, result = _ask(client, name, content, evidence, approximate=True, stop={"seconds": limit})
                cells.append(f"{ms(seconds)}: {_verdict(result, marginals, exact)}")
            row(name, *cells)
