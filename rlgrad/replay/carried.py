"""Keeping in place the tensors that a simulator replaces in each step.

A simulator writes `self.state = self.state + change`, and a graph would read the old tensor for
ever. So each such attribute gets a home, to which its last value is copied.
"""

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from rlgrad.replay.python_state import objects_in
from rlgrad.replay.trees import builder, flatten, tensors_in


class CarriedTensors:
    """The attributes, at any depth of some objects, whose tensors a function replaces."""

    def __init__(self, owners: list[Any]) -> None:
        self._owners = owners
        self._homes: list[tuple[dict[str, Any], str, Any]] = []  # attributes, a name, its value

    def discover(self, function: Callable[[], None]) -> None:
        """Call the function, and note which attributes it gives other tensors."""
        before = {(id(owner), name): found for owner, name, found in self._attributes()}
        function()
        self._homes = [
            (owner, name, _copy(owner[name], Tensor.clone))
            for owner, name, found in self._attributes()
            if list(map(id, found)) != list(map(id, before.get((id(owner), name), ())))
        ]

    def come_home(self) -> bool:
        """Copy the attributes' tensors to their homes, and make the attributes refer to those.

        If some value no longer has the form of its home, change nothing and return false.
        """
        tensors: list[Tensor] = []
        places: list[Tensor] = []
        found = flatten([owner.get(name) for owner, name, _ in self._homes], tensors, strides=False)
        if found != flatten([home for *_, home in self._homes], places, strides=False):
            return False
        # Each is cloned first, since it may be a view of another home.
        pairs = zip(places, tensors, strict=True)
        for place, tensor in [(place, x.clone()) for place, x in pairs if x is not place]:
            place.copy_(tensor)
        for owner, name, home in self._homes:
            owner[name] = _copy(home, lambda place: place)
        return True

    def _attributes(self) -> Iterator[tuple[dict[str, Any], str, list[Tensor]]]:
        for owner in objects_in(self._owners):
            for name, value in vars(owner).items():
                if isinstance(value, Tensor | tuple | list | dict) and (found := tensors_in(value)):
                    yield vars(owner), name, found


def _copy(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """Return new containers, as the function may fill them anew, with each tensor changed."""
    return builder(value)(map(change, tensors_in(value)))
