"""Choosing how a finished agent acts, on episodes that no score is reported from."""

from rlgrad.config.schema import Config
from rlgrad.system.seeding import Stream, derive_seed
from rlgrad.training.evaluation import Evaluator
from rlgrad.training.finished_agent import Acting
from rlgrad.training.trainer import Trainer

_SHARE_OF_STEPS = 0.1  # of training, for all ways together
_MAX_EPISODES = 40  # for each way


def ways_to_act(config: Config) -> list[Acting]:
    """Return the ways that the config leaves open, with the one that wins a tie first."""
    temperature = config.train.final_temperature
    if config.eval.greedy != "auto":
        return [Acting(config.eval.greedy, temperature)]
    # The agent as it trained is among them, so a final temperature can do no harm.
    ways = [Acting(True, temperature), Acting(False, temperature), Acting(False, 1.0)]
    return list(dict.fromkeys(ways))


def provisional_way(config: Config) -> Acting:
    """Return how the finished agent acts until a way is chosen, or if none is."""
    return Acting(config.eval.greedy is True, config.train.final_temperature)


def choose_way(evaluator: Evaluator, trainer: Trainer) -> Acting:
    """Return the way that scores best.

    All ways play the same episodes, and together at most a tenth of the run's steps. So few would
    miss a rare loss, and each way is therefore charged with those that training has met. They
    would also miss a broken limit, which training has held for drawn actions alone.
    """
    config = trainer.config
    ways = ways_to_act(config)
    length = max(trainer.scores.lengths, default=config.eval.max_episode_steps)
    budget = max(1, int(_SHARE_OF_STEPS * trainer.steps / len(ways)))
    episodes = min(max(1, int(budget / length)), _MAX_EPISODES)
    cap = min(config.eval.max_episode_steps, budget // episodes)
    trial = config.changed(
        seed=derive_seed(config.seed, Stream.WAY_TO_ACT),
        eval=config.eval.changed(episodes=episodes, max_episode_steps=cap, seed=None),
    )

    def merit(way: Acting) -> tuple[float, float]:
        result = evaluator.evaluate(trainer.finished.agent(way), trial)
        loss = trainer.learning.rare_losses.loss_per_step(way.greedy) / config.env.reward_scale
        return -result.possible_excess, result.mean - loss * min(length, cap)

    return max(ways, key=merit)
