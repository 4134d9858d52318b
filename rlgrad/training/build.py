"""Building the parts of a run, each from the values of the config that it needs."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import torch

from rlgrad.algos import Algorithm
from rlgrad.algos.diagnostics import check_measurable
from rlgrad.algos.learner import Learner
from rlgrad.config.schema import Config, EnvConfig
from rlgrad.envs.factory import EnvFactory
from rlgrad.envs.rendering import check_renders
from rlgrad.envs.steps import StepOptions, Viewer, step_dtype
from rlgrad.envs.vector import VectorEnv
from rlgrad.envs.window import Window
from rlgrad.errors import InputError
from rlgrad.experience.collector import Collector
from rlgrad.experience.scaling import RewardScaling
from rlgrad.nets.agent import Agent
from rlgrad.runs.scores import Scores
from rlgrad.system import hardware, ranks
from rlgrad.system.cores import usable_cores
from rlgrad.system.seeding import Stream, derive_seed, seeded
from rlgrad.training.capacity import check_fits
from rlgrad.training.trainer import Trainer

_USUAL_GAMMA = 0.99  # for the size of a return, if the algorithm names no discount


@contextmanager
def open_trainer(config: Config) -> Iterator[Trainer]:
    """Its `config` has a choice in place of each `auto` that concerns the machine."""
    hardware.check_device(config.device.name)
    algorithm = config.algo.build()
    if not isinstance(algorithm, Algorithm):
        raise InputError(
            f"algo._target_={config.algo.target} should be a subclass of rlgrad.algos.Algorithm."
        )
    if config.diagnostics.gradient_noise:
        check_measurable(algorithm, config.env.num_envs)

    with closing(_training_envs(config, algorithm)) as envs:
        algorithm.check_actions(envs.action_space)
        agent = build_agent(config, envs, algorithm.uses_values)
        target = envs.target_score if config.env.target_score == "auto" else config.env.target_score
        config = resolve_hardware(_without_target(config) if target is None else config, agent)
        agent.place(config.device.name, config.device.precision)

        def seed(stream: Stream) -> int:
            return derive_seed(config.seed, stream, ranks.own())

        env, gamma = config.env, getattr(algorithm, "gamma", _USUAL_GAMMA)
        returns = torch.zeros(env.num_envs, device=agent.device)
        rewards = RewardScaling(env.clip_rewards, env.reward_scale, gamma, agent.returns, returns)
        collector = Collector(envs, agent, rewards, seed(Stream.ACTIONS))
        learner = Learner(agent, config.optimizer, seed(Stream.MINIBATCHES))
        scores = Scores(
            target,
            config.train.stop_window,
            config.checkpoint.best_window,
            config.log.running_return_smoothing,
            needs_confirmation=config.train.stop_when_solved == "confirmed",
        )
        yield Trainer(config, agent, collector, algorithm, learner, scores)


def _without_target(config: Config) -> Config:
    if config.train.stop_is_default:
        return config.changed(train=config.train.changed(stop_when_solved=False))
    if config.train.stop_when_solved == "confirmed":
        raise InputError(
            f"train.stop_when_solved=confirmed needs a score to reach, and {config.env.label} has "
            "none. Add env.target_score=NUMBER."
        )
    return config


def _training_envs(config: Config, algorithm: Algorithm) -> VectorEnv:
    env, limit = config.env, config.train.max_episode_steps
    with closing(env_factory(env)()) as sample:
        check_fits(config, sample, step_dtype(sample, _step_options(env, limit)), algorithm)
    for key, is_asked in (("eval.video", config.eval.video), ("env.render", env.render)):
        if is_asked:
            check_renders(env_factory(env), f"{key}=true")
    viewers = [Window("env.render=true")] if env.render and not ranks.own() else []
    first = ranks.own() * env.num_envs
    seeds = [derive_seed(config.seed, Stream.ENVS, first + i) for i in range(env.num_envs)]
    return build_envs(env, seeds, limit, viewers)


def build_envs(
    env: EnvConfig, seeds: Sequence[int], step_limit: int | None, viewers: Sequence[Viewer] = ()
) -> VectorEnv:
    processes = usable_cores() if env.processes == "auto" else env.processes
    return VectorEnv(env_factory(env), seeds, processes, _step_options(env, step_limit), viewers)


def env_factory(env: EnvConfig) -> EnvFactory:
    wrappers = [(wrapper.locate(), wrapper.options) for wrapper in env.wrappers]
    return EnvFactory(env.label, env.locate(), env.arguments, wrappers)


def _step_options(env: EnvConfig, step_limit: int | None) -> StepOptions:
    return StepOptions(step_limit, env.action_mask, env.log_info)


def build_agent(config: Config, envs: VectorEnv, has_values: bool) -> Agent:
    """Built on the CPU with one thread, so a seed gives the same first weights everywhere."""
    spaces = envs.observation_space, envs.action_space
    with seeded(derive_seed(config.seed, Stream.WEIGHTS)), hardware.torch_threads(1):
        return Agent(*spaces, config.network, has_values, **config.env.agent_options).eval()


def resolve_hardware(config: Config, agent: torch.nn.Module) -> Config:
    name, precision = hardware.choose_device(agent, config.device.name, config.device.precision)
    threads = config.train.torch_threads
    if threads == "auto":
        threads = hardware.choose_threads(agent)
    return config.changed(
        device=config.device.changed(name=name, precision=precision),
        train=config.train.changed(torch_threads=threads, ranks=ranks.count()),
    )
