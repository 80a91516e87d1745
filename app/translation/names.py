"""The names of a model's sites and labels."""

from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np

from app.schemas.model import ModelSpec
from solvers.errors import Invalid, quoted
from solvers.model.model import Array, starts_of
from solvers.runtime.jit import I64


def _check_distinct(names: list[Any], pointer: str) -> None:
    if len(set(names)) < len(names):
        raise Invalid(f"The name {quoted(Counter(names).most_common(1)[0][0])} is used twice.", pointer)


class Names:
    """A number refers to a site or label by its index, and a string by its name."""

    def __init__(self, spec: ModelSpec) -> None:
        self.sites = spec.sites if isinstance(spec.sites, list) else None
        self._labels: list[Any] = spec.labels if isinstance(spec.labels, list) else []
        self.per_site = bool(self._labels) and not isinstance(self._labels[0], str)
        if self.sites:
            _check_distinct(self.sites, "/model/sites")
        if not self.per_site:
            _check_distinct(self._labels, "/model/labels")
            return
        for site, labels in enumerate(self._labels):
            if isinstance(labels, list):
                _check_distinct(labels, f"/model/labels/{site}")

    @cached_property
    def _site_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.sites or ())}

    @cached_property
    def _label_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self._labels)}

    def site(self, reference: Any, pointer: str) -> Any:
        """The index of a named site. Anything else is passed on, to be checked as a number."""
        if not isinstance(reference, str):
            return reference
        if reference not in self._site_indices:
            raise Invalid(f"No site is named {quoted(reference)}. Names are listed in `sites`.", pointer)
        return self._site_indices[reference]

    def label(self, site: int, reference: Any, pointer: str) -> Any:
        if not isinstance(reference, str):
            return reference
        if not self.per_site and reference in self._label_indices:
            return self._label_indices[reference]
        own = self._labels[site] if self.per_site and site < len(self._labels) else None
        if not isinstance(own, list) or reference not in own:
            raise Invalid(f"Site {site} has no label named {quoted(reference)}. Names are listed in `labels`.", pointer)
        return own.index(reference)

    def numbered_labels(self) -> tuple[I64, I64] | None:
        """Where a name and an index disagree on which labels are the same: a number for each label's name.

        Returns the numbers of all sites' labels end to end, -1 for one without a name, and where each site's start.
        Lists that are all different words, such as those of unrelated variables, are taken to match by index.
        """
        if not self.per_site:
            return None
        lists = {tuple(labels) for labels in self._labels if isinstance(labels, list)}
        numbers = {name: number for number, name in enumerate({name for labels in lists for name in labels})}
        if len(numbers) == sum(map(len, lists)):
            return None
        longest = max(lists, key=len)
        if all(labels == longest[: len(labels)] for labels in lists):
            return None
        counts = np.array([len(labels) if isinstance(labels, list) else labels for labels in self._labels], np.int64)
        is_named = np.repeat([isinstance(labels, list) for labels in self._labels], counts)
        flat = np.full(len(is_named), -1, np.int64)
        flat[is_named] = [numbers[name] for labels in self._labels if isinstance(labels, list) for name in labels]
        return flat, starts_of(counts)

    def labeling(self, value: Any, pointer: str) -> Any:
        """Nested lists with each label name replaced by its index."""
        site = -1

        def resolved(item: Any) -> Any:
            nonlocal site
            if isinstance(item, list):
                return [resolved(inner) for inner in item]
            site += 1
            return self.label(site, item, pointer)

        return resolved(value) if self._labels and isinstance(value, list) else value

    def assignment(self, labeling: Array) -> dict[str, Any]:
        """Each named site's label, by name where it has one."""
        labels = labeling.tolist()
        if self._labels:
            choices = self._labels if self.per_site else [self._labels] * len(labels)
            pairs = zip(labels, choices, strict=True)
            labels = [names[label] if label >= 0 and isinstance(names, list) else label for label, names in pairs]
        return dict(zip(self.sites or (), labels, strict=True))
