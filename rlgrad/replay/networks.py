"""What a replay needs to know about the code and the network that it records."""

from typing import Any

from torch import nn

_OWN_PACKAGES = ("rlgrad.", "torch.")


def is_foreign(value: Any) -> bool:
    """Return whether an object, or any layer of a network, is of a user's own class."""
    parts = value.modules() if isinstance(value, nn.Module) else [value]
    return not all(type(part).__module__.startswith(_OWN_PACKAGES) for part in parts)


def gains_on_a_cpu(network: nn.Module) -> bool:
    """Return false if some layer declares `is_recordable = False`."""
    return all(getattr(layer, "is_recordable", True) for layer in network.modules())


def layout(network: nn.Module) -> list[Any]:
    """Return what a recording freezes of a network, and a callback might change between updates."""
    found: list[Any] = []
    for layer in network.modules():
        found += [id(layer), *layer._forward_hooks, *layer._forward_pre_hooks]
        for tensor in (*layer._parameters.values(), *layer._buffers.values()):
            if tensor is not None:
                found += [tensor.data_ptr(), tensor.requires_grad]
    return found
