"""What every piece of a model is read with: the request's parts and limits, and what a batch has already built."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from app.schemas.model import ModelSpec
from app.settings import Settings
from app.translation.arrays import part_named, read_array
from app.translation.pictures import is_picture, read_grey_picture
from solvers.errors import Reserve
from solvers.model.model import Array
from solvers.runtime.jit import U8

Built = TypeVar("Built")


class _Kept(NamedTuple):
    source: object  # which of the shared pieces it was built from, and for what
    value: Any
    size: int  # the bytes reserved for it


class Reader:
    """`shared` is a batch's own model. Items inherit its very objects, so these are recognised by their identity."""

    def __init__(self, parts: dict[str, U8], settings: Settings, reserve: Reserve, shared: ModelSpec | None) -> None:
        self.parts, self.settings, self._reserve = parts, settings, reserve
        self._shared = {id(piece) for piece in (None, shared, *vars(shared).values())} if shared else set()
        self._kept: dict[str, _Kept] = {}
        self._unclaimed = 0  # bytes reserved so far that belong to nothing kept

    @property
    def shares(self) -> bool:
        return bool(self._shared)

    @property
    def kept_bytes(self) -> int:
        """What the pieces that are kept for later models have reserved."""
        return sum(kept.size for kept in self._kept.values())

    def reserve(self, size: int, purpose: str) -> None:
        self._reserve(size, purpose)
        self._unclaimed += size

    def array(self, value: Any, pointer: str) -> Array:
        return read_array(value, self.parts, pointer, self.reserve)

    def per_site(self, value: Any, pointer: str) -> Array:
        """An array of one number per site."""
        if isinstance(value, dict) and value.keys() == {"part"}:
            content = part_named(self.parts, value["part"], pointer)
            if is_picture(content):
                return read_grey_picture(content, pointer, self.reserve)
        return self.array(value, pointer)

    def optional_array(self, value: Any, pointer: str) -> Array | None:
        return None if value is None else self.array(value, pointer)

    def once(self, name: str, pieces: tuple[object, ...], fit: object, build: Callable[[], Built]) -> Built:
        """Reuses the last thing built under `name`, if it came from the same shared `pieces` with an equal `fit`."""
        if not self._shared:
            return build()
        identities = tuple(map(id, pieces))
        if not self._shared.issuperset(identities):
            return build()
        kept = self._kept.get(name)
        if kept is None or kept.source != (identities, fit):
            before = self._unclaimed
            value = build()
            kept = self._kept[name] = _Kept((identities, fit), value, self._unclaimed - before)
            self._unclaimed = before
        return cast(Built, kept.value)
