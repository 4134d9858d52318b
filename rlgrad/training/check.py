"""`rlgrad-train --check`: a few seconds with the environment and the config, and no run."""

import copy
import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np
import psutil
from tqdm import tqdm

from rlgrad.algos import WholeEpisodes
from rlgrad.config.keys import flatten
from rlgrad.config.schema import Config
from rlgrad.diagnostics.diagnose import idle_settings
from rlgrad.envs.base import Envs, Step
from rlgrad.envs.conversion import checksum
from rlgrad.envs.episodes import Episode, EpisodeStats
from rlgrad.envs.host.workload import paying_processes, time_a_step
from rlgrad.envs.make import build_envs
from rlgrad.rollout.fixed_policy import FixedPolicy
from rlgrad.system.processes import usable_cores
from rlgrad.system.seeding import Stream, derive_seed
from rlgrad.system.text import gigabytes, number, span
from rlgrad.training.agents import load_first_weights
from rlgrad.training.build import open_trainer
from rlgrad.training.callbacks import Callbacks
from rlgrad.training.memory import check_fits
from rlgrad.training.replays import describe_replays
from rlgrad.training.trainer import Trainer

_SECONDS = 1.5  # of random play, and about as many of training
Line = tuple[str, str]  # a label and its text
_MAX_STEPS = 20_000
_MAX_EPISODES = 100
_TRIAL_STEPS = 4096
# Of the trial of replays:
_UPDATES = 4
_MIN_STEPS = 2048
_MAX_SAMPLES = 1024
_REPEATED_SHARE = 0.25  # of the time, so that the two repeats stay short


@dataclass
class Trial:
    """What random play has shown."""

    low: np.ndarray  # of each number in the observations
    high: np.ndarray
    rewards: list[float] = field(default_factory=list)
    episodes: list[Episode] = field(default_factory=list)
    speed: float = math.nan
    opening: list[tuple[Any, Any]] = field(default_factory=list)  # actions and outcomes
    states: dict[int, Any] = field(default_factory=dict)  # after so many steps of the opening


def check(config: Config) -> Iterator[Line]:
    """Yield the findings. Only one environment is open at a time, as some simulators insist."""
    Callbacks(config)
    seed = derive_seed(config.seed, Stream.ENVS)
    limit = config.train.max_episode_steps

    def one_env() -> closing[Envs]:
        return closing(build_envs(config.env, [seed], limit))

    with one_env() as envs:
        yield "Environment", config.env.label
        yield "Observations", f"{envs.spaces.observation_space!s:.300}"
        yield "Actions", f"{envs.spaces.action_space!s:.300}"
        trial = play_at_random(envs, seed)
        yield from _describe(trial, envs)
        if config.env.processes == 1 and envs.is_plain:
            yield from _advise_workers(time_a_step(envs), config.env.num_envs)
    with one_env() as envs:
        is_seeded = repeats(envs, trial)
    with one_env() as envs:
        is_exact = is_restorable(envs, trial)
    yield (
        "Seeding",
        "one seed gives one episode"
        if is_seeded
        else "one seed gives DIFFERENT episodes. Call super().reset(seed=seed), and draw all "
        "random numbers from self.np_random.",
    )
    yield (
        "Resuming",
        "will be exact"
        if is_exact
        else "will NOT be exact. Give the class state_dict() and load_state_dict(state).",
    )
    yield from _try_training(config, trial.speed)


def replay_lines(config: Config) -> Iterator[Line]:
    """Yield what a run would replay, and why the rest is plain, by trying a few tiny updates."""
    if config.policy:
        return
    algo = config.algo
    rows = 1
    if isinstance(algo.options.get("horizon"), int):
        samples = algo.options.get("minibatch_size") or _MAX_SAMPLES
        rows = min(algo.options["horizon"], math.ceil(samples / config.env.num_envs))
        algo = algo.changed(horizon=rows)
    if "epochs" in algo.options:
        algo = algo.changed(epochs=1)
    steps = max(_MIN_STEPS, 2 * _UPDATES * rows * config.env.num_envs)  # calibration may take half
    with open_trainer(
        config.changed(algo=algo, train=config.train.changed(total_steps=steps))
    ) as trainer:
        replayer = trainer.replayer
        first_step = replayer.first_step
        replayer.first_step = 0
        # A GPU has more plain calls before it records.
        updates = 0 if replayer.reason else _UPDATES if replayer.is_gpu else 2
        while updates and not trainer.done:
            updates -= bool(trainer.advance()[1])
    yield from describe_replays(replayer, first_step)


def _describe(trial: Trial, envs: Envs) -> Iterator[Line]:
    for part in envs.converter.parts:
        low = trial.low[part.columns]
        high = trial.high[part.columns]
        text = f"{part.label} from {span(float(low.min()), float(high.max()))}"
        if constant := int((low == high).sum()):
            text += f"; {constant:,} of its {low.size:,} numbers never changed"
        yield "Range seen", text
    yield "Rewards", f"from {span(min(trial.rewards), max(trial.rewards))}"
    if envs.spaces.has_masks:
        yield "Masks", "given, and obeyed"
    if trial.episodes:
        scores = [episode.score for episode in trial.episodes]
        lengths = [episode.length for episode in trial.episodes]
        yield "Random score", f"{number(fmean(scores))} (episodes played: {len(scores):,})"
        yield "Episode length", f"{number(fmean(lengths))} ({min(lengths):,} to {max(lengths):,})"
    else:
        yield "Random score", f"{number(sum(trial.rewards))} so far"
        yield (
            "Episode length",
            f"over {len(trial.rewards):,} steps: none ended. If none ever does, set "
            "train.max_episode_steps.",
        )
    yield "Speed", f"{number(trial.speed)} steps/s for one environment, with no agent"


def _advise_workers(step_seconds: float, num_envs: int) -> Iterator[Line]:
    if (count := paying_processes(step_seconds, num_envs, usable_cores())) > 1:
        advice = "Add env.processes=auto, unless its instances share objects or globals."
        yield "Workers", f"{count} processes would step it faster. {advice}"


def _try_training(config: Config, env_speed: float) -> Iterator[Line]:
    total = config.train.total_steps
    steps = min(total, _TRIAL_STEPS, max(4 * config.env.num_envs, int(_SECONDS * env_speed)))
    short = config.changed(train=config.train.changed(total_steps=steps))
    with open_trainer(short) as trainer:
        envs = trainer.collector.envs
        algorithm = trainer.algorithm
        least = check_fits(config, envs.spaces, envs.num_columns, algorithm)
        load_first_weights(trainer.agent, config)
        if trainer.agent.calibration_steps and not config.init_from:
            trainer.advance()
        trainer.replayer.first_step = 0
        speed = _fastest_update(trainer)
    device = trainer.config.device
    weights = sum(p.numel() for p in trainer.agent.parameters())
    yield "Network", f"{weights:,} weights, on {device.name} ({device.precision})"
    bound = "at most" if trainer.config.train.stop_when_solved else "about"
    duration = tqdm.format_interval(total / speed)
    yield "Expected time", f"{bound} {duration} for {total:,} steps, at {number(speed)} steps/s"
    grows = ", and more with long episodes" if isinstance(algorithm.wish, WholeEpisodes) else ""
    yield "Expected memory", f"about {gigabytes(least + psutil.Process().memory_info().rss)}{grows}"
    yield from replay_lines(config)
    settings = flatten(config, resolved=True)
    for sentence in idle_settings(settings, trainer.scores.target is not None):
        yield "Note", sentence


def _fastest_update(trainer: Trainer) -> float:
    """Train briefly, and return the best steps/s, since the first updates also record."""
    speed = 0.0
    deadline = time.perf_counter() + _SECONDS
    while not speed or (not trainer.done and time.perf_counter() < deadline):
        before = trainer.steps
        start = time.perf_counter()
        trainer.advance()
        speed = max(speed, max(1, trainer.steps - before) / (time.perf_counter() - start))
    return speed


def play_at_random(envs: Envs, seed: int) -> Trial:
    """Play for a moment, and keep the opening for the tests of seeding and resuming."""
    player = FixedPolicy("policy", "random", envs, seed)
    stats = EpisodeStats(envs)
    trial = Trial(_first_obs(envs), _first_obs(envs))
    start = time.perf_counter()
    spent = 0.0
    while (
        spent < _SECONDS and envs.steps_taken < _MAX_STEPS and len(trial.episodes) < _MAX_EPISODES
    ):
        actions = player.act()["actions"]
        step = envs.step(actions)
        trial.low = np.fmin(trial.low, _first_obs(envs))
        trial.high = np.fmax(trial.high, _first_obs(envs))
        trial.rewards.append(float(step.reward[0]))
        trial.episodes += stats.add(step)
        if spent < _REPEATED_SHARE * _SECONDS:
            trial.opening.append((actions, _outcome(envs, step)))
            if (count := len(trial.opening)).bit_count() == 1:  # a power of two
                trial.states[count] = copy.deepcopy(envs.state_dict())
        spent = time.perf_counter() - start
    trial.speed = envs.steps_taken / spent
    return trial


def repeats(envs: Envs, trial: Trial, first: int = 0) -> bool:
    """Return whether the same actions have the same outcomes here."""
    for actions, outcome in trial.opening[first:]:
        if _outcome(envs, envs.step(actions)) != outcome:
            return False
    return True


def is_restorable(envs: Envs, trial: Trial) -> bool:
    """Return whether a state from the middle of the opening repeats the rest of it."""
    count = max((count for count in trial.states if count <= 0.75 * len(trial.opening)), default=1)
    return not envs.load_state_dict(trial.states[count]) and repeats(envs, trial, first=count)


def _first_obs(envs: Envs) -> np.ndarray:
    return np.concatenate([part[0].numpy(force=True) for part in envs.obs], axis=None)


def _outcome(envs: Envs, step: Step) -> tuple[int, float, bool]:
    return checksum([_first_obs(envs)]), float(step.reward[0]), bool(step.episode_over[0])
