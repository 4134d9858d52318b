"""Scoring a frozen policy on whole episodes."""

import itertools
import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np
import torch

from rlgrad.config.components import needs_count
from rlgrad.config.keys import for_evaluation
from rlgrad.config.schema import Config
from rlgrad.envs.base import Envs, Step
from rlgrad.envs.episodes import Episode, EpisodeStats
from rlgrad.envs.make import build_envs
from rlgrad.envs.spec import Viewer
from rlgrad.envs.trajectory_csv import Trace
from rlgrad.nets.agent import Agent
from rlgrad.rollout.actor import Actor
from rlgrad.rollout.fixed_policy import FixedPolicy
from rlgrad.system.seeding import Stream, derive_seed
from rlgrad.system.torch_settings import torch_threads
from rlgrad.training.agents import acts_greedily, fixed_opponent
from rlgrad.training.replays import build_replayer
from rlgrad.training.scores import excess

_PLAIN_STEPS = 256  # a shorter evaluation would not win the time for recording back
_SIMULATOR_WIDTH = 32  # a simulator plays this many episodes at once, whatever `env.num_envs`


class Evaluation(NamedTuple):
    """The episodes of one evaluation, in their fixed order."""

    returns: list[float]
    capped: int  # episodes stopped at `eval.max_episode_steps`, which count with their score so far
    infos: Mapping[str, list[float]] = {}  # each `env.log_info` key, in the episodes that had it
    greedy: bool = False
    limits: Mapping[str, float] = {}

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(np.mean(self.returns))

    @property
    def info(self) -> dict[str, float]:
        """The mean of each `env.log_info` key."""
        return {key: fmean(values) for key, values in self.infos.items()}

    @property
    def excess(self) -> float:
        """How far the costs exceed their limits: 0 if all are within."""
        return excess(self.info, self.limits)

    @property
    def possible_excess(self) -> float:
        """The `excess` at the upper end of each cost's 95% interval."""
        limited = self.limits.keys() & self.infos.keys()
        highs = {key: fmean(self.infos[key]) + _half_width(self.infos[key]) for key in limited}
        return excess(highs, self.limits)

    @property
    def merit(self) -> tuple[float, float]:
        """What ranks evaluations: first the limits, and then the score."""
        return -self.excess, self.mean

    def summary(self) -> dict[str, Any]:
        """Return it as `summary.json` holds it."""
        result = {
            "mean": self.mean,
            "std": float(np.std(self.returns)),
            "episodes": len(self.returns),
            "returns": self.returns,
            "capped": self.capped,
            "greedy": self.greedy,
        }
        if self.infos:
            result["info"] = self.info
        if limited := self.limits.keys() & self.infos.keys():
            result["constraints"] = {key: self._verdict(key) for key in sorted(limited)}
        return result

    def _verdict(self, key: str) -> dict[str, Any]:
        values = self.infos[key]
        mean = fmean(values)
        margin = _half_width(values)
        interval = [mean - margin, mean + margin] if len(values) > 1 else None
        limit = self.limits[key]
        return {"limit": limit, "mean": mean, "ci": interval, "met": mean <= limit}


def standard_error(scores: Sequence[float], count: int | None = None) -> float:
    """Return the standard error of the mean of `count` such scores, or else of these."""
    return stdev(scores) / math.sqrt(count or len(scores)) if len(scores) > 1 else 0.0


def _half_width(values: Sequence[float]) -> float:
    """Of Student's 95% interval for the mean."""
    from scipy.special import stdtrit  # here, since few runs need it and it is slow to import

    return float(stdtrit(max(len(values) - 1, 1), 0.975)) * standard_error(values)


class Moment(NamedTuple):
    """One step of an evaluation."""

    step: Step
    ended: list[tuple[Episode, bool]]  # each with whether the cap stopped it
    envs: Envs


class Evaluator:
    """Plays evaluations, each in environments that are as good as new.

    Episode k has a seed of its own, so neither the policy nor the number of environments changes
    it. `config.seed` decides those seeds, unless `eval.seed` does.
    """

    def __init__(self, check: Callable[[Envs], None] | None = None) -> None:
        """`check` may refuse the environments once they are open."""
        self.spare: Envs | None = None  # for a simulator of which no second one can be opened
        self._check = check
        self._kept: Envs | None = None

    def evaluate(
        self,
        agent: Agent | None,
        config: Config,
        viewers: Sequence[Viewer] = (),
        trace: Trace | None = None,
    ) -> Evaluation:
        """Return the result of `eval.episodes` episodes. No agent means random play."""
        played = [pair for now in self.play(agent, config, viewers, trace) for pair in now.ended]
        return result_of(played, agent, config)

    @torch.no_grad()
    def play(
        self,
        agent: Agent | None,
        config: Config,
        viewers: Sequence[Viewer] = (),
        trace: Trace | None = None,
        slow_start: bool = False,
    ) -> Generator[Moment, None, None]:
        """Yield each step of the evaluation. The viewers see the first environment.

        With `slow_start`, two environments begin, and each episode that ends lets two more begin.
        A caller that gives up early then wastes few steps, and one that does not gets every core.
        """
        own_seed = config.seed if config.eval.seed is None else config.eval.seed
        seed = derive_seed(own_seed, Stream.EVAL_ENVS)
        cap = config.eval.max_episode_steps
        with self._opened(agent, config, seed, viewers) as envs, torch_threads(1):
            statistics = agent.env_statistics if agent else {}
            quotas = envs.begin_evaluation(seed, config.eval.episodes, cap, statistics)
            act, follow = _player(agent and agent.fitted_to(envs.spaces), config, envs)
            stats = EpisodeStats(envs)
            episodes_left = quotas.copy()
            started = 2 if slow_start and not envs.is_batched else envs.num_envs
            if trace:
                trace.begin(envs)
            active = _active(episodes_left, started, envs)
            while episodes_left.any():
                actions = act()
                if trace:
                    trace.add_actions(actions)
                step = envs.step(actions, active)
                follow(step)
                if trace:
                    trace.add_outcomes(step)
                ended = []
                if episodes := stats.add(step):
                    indices = envs.by_env(step.episode_over).nonzero().flatten().tolist()
                    is_cut = envs.by_env(step.truncated).tolist()
                    for episode, index in zip(episodes, indices, strict=True):
                        number = index + envs.num_envs * (quotas[index] - episodes_left[index])
                        is_capped = is_cut[index] and episode.length >= cap
                        ended.append((episode._replace(number=int(number)), is_capped))
                    episodes_left[indices] -= 1
                    started += 2 * len(episodes)
                    active = _active(episodes_left, started, envs)
                yield Moment(step, ended, envs)

    @contextmanager
    def _opened(
        self, agent: Agent | None, config: Config, seed: int, viewers: Sequence[Viewer]
    ) -> Iterator[Envs]:
        """Yield environments, and keep them for the next evaluation if they remember nothing."""
        count = _env_count(config)
        envs = self._kept
        self._kept = None
        if envs is not None and (viewers or envs.num_envs != count):
            envs.close()
            envs = None
        if envs is None:
            try:
                envs = self._build(agent, config, [seed] * count, viewers)
            except Exception:
                if self.spare is None:
                    raise
        if envs is None:
            assert self.spare is not None
            yield self.spare
            return
        can_keep = envs.is_stateless and not (viewers or envs.is_self_play or envs.is_batched)
        try:
            yield envs
        except (Exception, KeyboardInterrupt, SystemExit):
            can_keep = False  # a worker may be in the middle of a step
            raise
        finally:
            if can_keep:
                self._kept = envs
            else:
                envs.close()

    def _build(
        self, agent: Agent | None, config: Config, seeds: list[int], viewers: Sequence[Viewer]
    ) -> Envs:
        statistics = agent.env_statistics if agent else None
        opponent = fixed_opponent(config, None if config.policy else agent)
        cap = config.eval.max_episode_steps
        envs = build_envs(for_evaluation(config).env, seeds, cap, viewers, statistics, opponent)
        try:
            if self._check:
                self._check(envs)
        except BaseException:
            envs.close()
            raise
        return envs

    def close(self) -> None:
        """Close the environments that were kept."""
        if self._kept is not None:
            self._kept.close()
            self._kept = None


def evaluate(
    agent: Agent | None,
    config: Config,
    viewers: Sequence[Viewer] = (),
    trace: Trace | None = None,
    check: Callable[[Envs], None] | None = None,
) -> Evaluation:
    """Return the result of one evaluation. No agent means random play."""
    with closing(Evaluator(check)) as evaluator:
        return evaluator.evaluate(agent, config, viewers, trace)


def result_of(
    played: list[tuple[Episode, bool]], agent: Agent | None, config: Config
) -> Evaluation:
    """Return the evaluation of these episodes, each with whether it was capped."""
    episodes = sorted((episode for episode, _ in played), key=lambda episode: episode.number)
    infos = {
        key: values
        for key in episodes[0].info
        if (values := [e.info[key] for e in episodes if math.isfinite(e.info[key])])
    }
    return Evaluation(
        returns=[episode.score for episode in episodes],
        capped=sum(is_capped for _, is_capped in played),
        infos=infos,
        greedy=agent is not None and not config.policy and acts_greedily(agent, config),
        limits=config.constraints,
    )


def _env_count(config: Config) -> int:
    episodes = config.eval.episodes
    if not (config.env.vectorized or needs_count(config.env.locate())):
        # With equal shares of the episodes, no process is left to play the last ones alone.
        return math.ceil(episodes / math.ceil(episodes / config.env.num_envs))
    # A simulator takes one seed for all, so its episodes depend on how many it plays at once.
    # With one alone, some simulators change to other physics.
    width = episodes if config.eval.seed is not None else max(config.env.num_envs, _SIMULATOR_WIDTH)
    return max(min(2, config.env.num_envs), min(episodes, width))


def _active(episodes_left: np.ndarray, started: int, envs: Envs) -> torch.Tensor:
    """Environments start from both ends of the row, since those lie in different processes."""
    indices = np.arange(len(episodes_left))
    turns = np.minimum(2 * indices, 2 * indices[::-1] + 1)
    is_active = (episodes_left > 0) & (turns < started)
    return torch.from_numpy(is_active).to(envs.mask.device)


def _player(
    agent: Agent | None, config: Config, envs: Envs
) -> tuple[Callable[[], torch.Tensor], Callable[[Step], None]]:
    """Return a function that gives the next actions, and one that is told of each step."""
    seed = derive_seed(config.seed, Stream.EVAL_ACTIONS)
    if agent is None or config.policy:
        name = config.policy if agent and config.policy else "random"
        policy = FixedPolicy("policy", name, envs, seed)
        return lambda: policy.act()["actions"], policy.follow
    replayer = build_replayer(config, agent)
    generator = torch.Generator(agent.device if replayer.is_gpu else "cpu").manual_seed(seed)
    actor = Actor(agent, envs, None if acts_greedily(agent, config) else generator, replayer)
    calls = itertools.count()

    def act() -> torch.Tensor:
        if next(calls) == _PLAIN_STEPS:
            replayer.begin_update(replayer.first_step)
        return actor.act()

    return act, actor.follow
