"""Copying a teacher's actions, and fitting the critic to the copy's own play."""

from torch import Tensor

from rlgrad.algos.learner import Learner
from rlgrad.config.types import Metrics
from rlgrad.functional.distributions import Categorical, Distribution, Joint
from rlgrad.functional.losses import value_loss
from rlgrad.rollout.buffer import Batch, Rollout

SAMPLES = 256  # that are played for each update
TEMPERATURE = 0.04  # of the first policy: its continuous actions keep a fifth of their noise
_EPOCHS = 10
_MINIBATCH_SIZE = 128
_LAMBDA = 0.95


def imitation_loss(policy: Distribution, actions: Tensor, entropy_weight: float) -> Tensor:
    """Return a loss whose minimum leaves some noise to explore with. [B, ...] -> scalar.

    choices: L = -log p(action) - entropy_weight * entropy
    numbers: L = |action - mean|^2 / (2 std^2), with std held fixed
    """
    if isinstance(policy, Joint):
        choices, numbers = actions.tensor_split([policy.choices.logits.shape[1]], 1)
        loss = imitation_loss(policy.choices, choices.long(), entropy_weight)
        return loss + imitation_loss(policy.numbers, numbers, 0)
    if isinstance(policy, Categorical):
        return -(policy.log_prob(actions) + entropy_weight * policy.entropy()).mean()
    errors = (actions - policy.mean) / policy.log_std.detach().exp()
    return errors.square().sum() / 2 / len(actions)


def imitate(
    shown: Rollout, played: Rollout | None, learner: Learner, gamma: float, entropy_weight: float
) -> Metrics:
    """Fit the policy to the teacher's actions in `shown`, and any critic to `played`."""
    copy_teacher = learner.replayed("imitation", _copy_teacher)
    fit_critic = learner.replayed("imitation's critic", _fit_critic)
    metrics = {}
    for _ in range(_EPOCHS):
        for _, batch in learner.minibatches(shown, _MINIBATCH_SIZE):
            metrics["loss/imitation"] = copy_teacher(learner, batch, entropy_weight)
        if played is None:
            continue
        size = -(-played.valid.numel() // 2)
        played = played.with_values(learner.values(played, size))
        targets = played.values + played.advantages(gamma, _LAMBDA)
        for indices, batch in learner.minibatches(played, size):
            metrics["loss/value"] = fit_critic(learner, batch, targets.flatten()[indices])
    return {key: value.item() for key, value in metrics.items()}


def _copy_teacher(learner: Learner, batch: Batch, entropy_weight: float) -> Tensor:
    loss = imitation_loss(learner.predict(batch)[0], batch.actions, entropy_weight)
    learner.step(loss)
    return loss.detach()


def _fit_critic(learner: Learner, batch: Batch, targets: Tensor) -> Tensor:
    loss = value_loss(learner.predict(batch)[1], targets, "mse")
    learner.step(loss)
    return loss.detach()
