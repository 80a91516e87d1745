"""UAI model and evidence files.

A model is its type, the number of sites, their label counts, the number of factors, their scopes and their tables.
Line breaks mean nothing, `#` starts a comment, and whatever follows the last table is ignored.
"""

import codecs

import numpy as np

from solvers.errors import Invalid, Reserve, TooLarge, quoted, unlimited
from solvers.kernels.model.text import find_token, read_numbers, walk_lists
from solvers.model.build.assemble import NO_EVIDENCE, Evidence, assemble
from solvers.model.build.cliques import Cliques, check_scopes
from solvers.model.build.costs import BadEntry, Scale, indices, to_costs
from solvers.model.build.unary import MOST_SITES, zeros
from solvers.model.model import Model, places_in_rows, spans, starts_of
from solvers.runtime.jit import F64, I64

_EVERY_TOKEN = 2**62
# How far from 1 a sum of probabilities may be: written with four digits, and with two. A wider second limit would
# notice more transposed files, and begin to refuse files whose tables are not meant to sum to 1.
_NEGLIGIBLE_ERROR, _ROUNDING_ERROR = 1e-3, 0.03
# A file counts as transposed if its sums are this many times further off as it stands.
_CLEARLY_WORSE = 3


def _number(token: bytes) -> float:
    try:
        return np.nan if b"_" in token else float(token)  # Python reads 1_0 as 10
    except ValueError:
        return np.nan


class _Tokens:
    """A file's tokens as numbers, NaN for a word, with the means to say where one stands."""

    def __init__(self, content: bytes, pointer: str, reserve: Reserve) -> None:
        self.content, self.pointer = bytearray(content.removeprefix(codecs.BOM_UTF8)), pointer
        self.text = np.frombuffer(self.content, np.uint8)
        count = find_token(self.text, _EVERY_TOKEN)[2]
        reserve(48 * count + 4 * len(content), "the UAI file")
        self.numbers, others = np.empty(count), np.empty(len(content) + 1, np.uint8)
        words = others[: read_numbers(self.text, self.numbers, others)].tobytes().split(b" ")[:-1]
        self.numbers[np.isnan(self.numbers)] = np.fromiter(map(_number, words), float, len(words))

    def word(self, index: int) -> str:
        start, end, _ = find_token(self.text, index)
        return self.content[start : min(end, start + 80)].decode(errors="replace")

    def line(self, index: int) -> int:
        return len((self.content[: find_token(self.text, index)[0]] + b".").splitlines())

    def expected(self, index: int, what: str) -> Invalid:
        if index >= len(self.numbers):
            return Invalid(f"The file ends where {what} should be. Is it cut short?", self.pointer)
        return Invalid(f"Line {self.line(index)}: expected {what}, but found {quoted(self.word(index))}.", self.pointer)

    def count(self, index: int, what: str, least: int = 0) -> int:
        value = float(self.numbers[index]) if index < len(self.numbers) else np.nan
        if not (value.is_integer() and value >= least):
            raise self.expected(index, what)
        if value > len(self.numbers):
            detail = f"Line {self.line(index)}: {what} is {value:.0f}, more than the file holds. Is it cut short?"
            raise Invalid(detail, self.pointer)
        return int(value)

    def whole(self, positions: I64, limits: I64 | int, what: str) -> np.ndarray:
        try:
            return indices(self.numbers[positions], limits, what, self.pointer)
        except BadEntry as bad:
            last = np.broadcast_to(limits, positions.shape)[bad.index] - 1
            raise self.expected(int(positions[bad.index]), f"a {what} from 0 to {last}") from None

    def lists(self, position: int, count: int, noun: str, lengths: F64 | None = None) -> I64:
        """Where each of `count` lists with a leading length starts, and where the last ends."""
        heads = np.empty(count + 1, np.int64)
        whole = walk_lists(self.numbers, position, heads)
        if lengths is not None:
            present = heads[: min(whole + 1, count)]
            present = present[present < len(self.numbers)]
            if len(wrong := np.flatnonzero(self.numbers[present] != lengths[: len(present)])):
                what = f"{lengths[wrong[0]]:.0f}, the number of entries that the sites of factor {wrong[0]} call for"
                raise self.expected(int(present[wrong[0]]), what)
        if whole < count:
            self.count(int(heads[whole]), f"the length of the {noun} of factor {whole}")
            raise self.expected(len(self.numbers), f"the rest of the {noun} of factor {whole}")
        return heads


def read_model(
    content: bytes, scale: Scale = "probs", evidence: bytes | None = None, reserve: Reserve = unlimited
) -> Model:
    tokens = _Tokens(content, "/model/uai", reserve)
    if tokens.word(0).upper() not in ("MARKOV", "BAYES"):
        if len(tokens.numbers) == 1 and ".uai" in content.decode(errors="replace").lower():
            detail = "This is the name of a file. Send the file itself as a part, or give the client a pathlib.Path."
            raise Invalid(detail, tokens.pointer)
        found = tokens.expected(0, "MARKOV or BAYES, in ASCII or UTF-8 text").detail
        raise Invalid(f"{found} Only the UAI format is read: convert WCSP, BIF and Ergo files to it.", tokens.pointer)
    counts = _label_counts(tokens)
    sites = zeros(len(counts), counts, reserve)
    factor_count = tokens.count(2 + len(counts), "the number of factors")

    heads = tokens.lists(3 + len(counts), factor_count, "scope")
    orders = np.diff(heads) - 1
    starts, members = starts_of(orders), tokens.whole(spans(heads[:-1] + 1, orders), len(counts), "site")
    check_scopes(
        starts,
        members,
        len(counts),
        lambda factor: (f"Line {tokens.line(heads[factor])}: factor {factor}", "/model/uai"),
    )
    with np.errstate(over="ignore"):
        sizes = np.where(orders > 0, np.multiply.reduceat(np.append(counts[members], 1.0), starts[:-1]), 1.0)

    tables = tokens.lists(int(heads[-1]), factor_count, "table", sizes)
    is_entry = np.ones(tables[-1] - tables[0], bool)
    is_entry[tables[:-1] - tables[0]] = False
    try:
        costs = to_costs(tokens.numbers[tables[0] : tables[-1]][is_entry], scale, tokens.pointer)
    except BadEntry as bad:
        position = int(tables[0] + np.flatnonzero(is_entry)[bad.index])
        what = {"probs": "a probability (for logarithms, set scale)", "logits": "a logit", "costs": "a cost"}[scale]
        raise tokens.expected(position, what) from None
    cliques = Cliques(starts, members, starts_of(np.diff(tables) - 1), costs)
    if tokens.word(0).upper() == "BAYES" and (factor := _transposed_table(cliques, counts)) is not None:
        detail = (
            f"Line {tokens.line(tables[factor])}: the table of factor {factor} sums to 1 only if its child varies "
            "slowest, as pgmpy writes it. In a UAI file the child is the last site of the scope and varies fastest. "
            "Write the tables that way, or change BAYES to MARKOV to have them taken as they stand."
        )
        raise Invalid(detail, tokens.pointer)
    pinned = NO_EVIDENCE if evidence is None else _read_evidence(evidence, counts, reserve)
    return assemble(sites, cliques=cliques, evidence=pinned, reserve=reserve)


def _transposed_table(cliques: Cliques, counts: I64) -> int | None:
    """If all tables are distributions with the child slowest, the one furthest from that with the child fastest.

    Some writers also put the child first in the scope, so both ends of the scope are tried as the slow child.
    """
    if not len(cliques.orders) or not cliques.orders.all():
        return None
    sizes = np.diff(cliques.table_starts)
    with np.errstate(over="ignore"):
        probs = np.exp(-cliques.tables)
    places = places_in_rows(sizes)

    def errors(child_labels: I64, slowest: bool) -> F64:
        """For each table, how far from 1 its worst sum over the child's labels is."""
        cases = sizes // child_labels  # of the parents' labels
        case = places % np.repeat(cases, sizes) if slowest else places // np.repeat(child_labels, sizes)
        case_starts = starts_of(cases)[:-1]
        sums = np.bincount(np.repeat(case_starts, sizes) + case, probs)
        return np.maximum.reduceat(np.abs(sums - 1), case_starts)

    first, last = counts[cliques.sites[cliques.starts[:-1]]], counts[cliques.sites[cliques.starts[1:] - 1]]
    as_written = errors(last, slowest=False)
    if as_written.max() <= _NEGLIGIBLE_ERROR:
        return None
    transposed = min(errors(last, slowest=True).max(), errors(first, slowest=True).max())
    if transposed <= _ROUNDING_ERROR and as_written.max() > _CLEARLY_WORSE * transposed:
        return int(as_written.argmax())
    return None


def _label_counts(tokens: _Tokens) -> I64:
    sites = tokens.count(1, "the number of sites", least=1)
    counts = tokens.numbers[2 : 2 + sites]
    good = np.append((counts >= 1) & (counts == np.floor(counts)), False)
    if (site := int(good.argmin())) < sites:
        raise tokens.expected(2 + site, f"the number of labels of site {site}")
    if counts.max() > MOST_SITES:
        raise TooLarge(f"Site {counts.argmax()} has more than {MOST_SITES:,} labels.", tokens.pointer)
    return counts.astype(np.int64)


def _read_evidence(content: bytes, counts: I64, reserve: Reserve) -> Evidence:
    """`n site label ...` has an odd number of tokens, and the older `1 n site label ...` an even number."""
    tokens = _Tokens(content, "/model/evidence", reserve)
    total = len(tokens.numbers)
    if not total:
        return NO_EVIDENCE
    head = 1 - total % 2
    if head and tokens.numbers[0] != 1:
        raise tokens.expected(0, "1, as an even number of tokens means the form `1 n site label ...` with one sample")
    if tokens.numbers[head] != (total - 1) // 2:
        raise tokens.expected(head, f"{(total - 1) // 2}, the number of site and label pairs that follow")
    positions = np.arange(head + 1, total, 2)
    sites = tokens.whole(positions, len(counts), "site")
    labels = tokens.whole(positions + 1, counts[sites], "label")
    unique, first, group = np.unique(sites, return_index=True, return_inverse=True)
    if len(clashes := np.flatnonzero(labels != labels[first][group])):
        clash = clashes[0]
        what = f"{labels[first[group[clash]]]}, the label that site {sites[clash]} is already pinned to"
        raise tokens.expected(int(positions[clash]) + 1, what)
    return Evidence(unique, labels[first])
