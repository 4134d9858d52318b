"""Adam on a CPU, as one call of torch's fused kernel.

`torch.optim.Adam` reaches the same kernel through several times as much Python, and imports
torch's compiler, which takes a second. The weights and the saved state are the same.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rlgrad.config.types import State

_MOMENTS = ("exp_avg", "exp_avg_sq")
_OPTIONS = {"betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0}
_FLAGS = ("amsgrad", "maximize", "capturable", "differentiable", "decoupled_weight_decay")


class FusedAdam:
    """The part of a torch optimizer that a run uses. Each parameter's `.grad` must be set."""

    def __init__(self, parameters: Sequence[nn.Parameter], lr: float, **options: Any) -> None:
        self.defaults = {"lr": lr, **_OPTIONS, **options, **dict.fromkeys(_FLAGS, False)}
        self.defaults |= {"foreach": None, "fused": True}
        self.param_groups = [{**self.defaults, "params": list(parameters)}]
        self._numbers = [number for number, p in enumerate(parameters) if p.requires_grad]
        self._parameters: list[Tensor] = [parameters[number] for number in self._numbers]
        self._moments = [[torch.zeros_like(p) for p in self._parameters] for _ in _MOMENTS]
        self._counts = torch.zeros(len(self._parameters))
        self._steps = self._counts.unbind()

    @staticmethod
    def takes(options: Mapping[str, Any]) -> bool:
        """Return whether these are common options in their range. Any others are left to torch."""
        if not options.keys() <= _OPTIONS.keys():
            return False
        betas, *rest = (_OPTIONS | dict(options)).values()
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            return False
        are_betas = all(isinstance(beta, float) and 0 <= beta < 1 for beta in betas)
        return are_betas and all(isinstance(x, int | float) and x >= 0 for x in rest)

    def step(self) -> None:
        """Change the parameters by their gradients."""
        (group,) = self.param_groups
        gradients: Any = [parameter.grad for parameter in self._parameters]
        means, squares = self._moments
        self._counts.add_(1)
        with torch.no_grad():
            torch._fused_adam_(
                self._parameters,
                gradients,
                means,
                squares,
                [],
                self._steps,
                lr=float(group["lr"]),
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                amsgrad=False,
                maximize=False,
            )

    def state_dict(self) -> State:
        """Return the state in torch's layout."""
        (group,) = self.param_groups
        state = {
            number: {"step": step.clone(), **dict(zip(_MOMENTS, moments, strict=True))}
            for number, step, *moments in zip(
                self._numbers, self._steps, *self._moments, strict=True
            )
            if step
        }
        numbers = list(range(len(group["params"])))
        return {"state": state, "param_groups": [{**group, "params": numbers}]}

    def load_state_dict(self, state: State) -> None:
        """Restore a state of this class or of torch's. As there, the saved options hold."""
        (saved,) = state["param_groups"]
        self.param_groups[0].update({name: saved[name] for name in ("lr", *_OPTIONS)})
        for number, *places in zip(self._numbers, self._steps, *self._moments, strict=True):
            own = state["state"].get(number, {})
            for name, place in zip(("step", *_MOMENTS), places, strict=True):
                place.copy_(torch.as_tensor(own.get(name, 0)))
