"""Building the parts of a run, each from the values of the config that it needs."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import torch

from rlgrad.algos import Algorithm, imitation
from rlgrad.algos.constraints import Constraints
from rlgrad.algos.gradient_noise import check_measurable
from rlgrad.algos.learner import Learner
from rlgrad.algos.rare_losses import RareLosses
from rlgrad.config.schema import Config
from rlgrad.envs.base import Envs
from rlgrad.envs.spec import EnvSpaces
from rlgrad.errors import InputError
from rlgrad.nets.agent import Agent
from rlgrad.nets.heads import apply_temperature
from rlgrad.rollout.collector import Collector
from rlgrad.rollout.demonstrations import Demonstrations
from rlgrad.rollout.fixed_policy import FixedPolicy
from rlgrad.rollout.opponents import OpponentPool
from rlgrad.rollout.rewards import RewardScaling
from rlgrad.runs.trackers.feed import check_installed
from rlgrad.system import device as hardware
from rlgrad.system.ranks import ALONE, Ranks
from rlgrad.system.seeding import Stream, derive_seed, seeded
from rlgrad.system.torch_settings import denormals_flushed, kernels, torch_threads
from rlgrad.training.agents import build_agent, check_opponent
from rlgrad.training.environments import check_envs, training_envs
from rlgrad.training.finished_agent import FinishedAgent
from rlgrad.training.memory import check_fits
from rlgrad.training.replays import build_replayer
from rlgrad.training.scores import Scores
from rlgrad.training.stages import Imitation, Learning
from rlgrad.training.stopping import StopRule
from rlgrad.training.trainer import Trainer


@contextmanager
def open_trainer(
    config: Config, ranks: Ranks = ALONE, saved: EnvSpaces | None = None
) -> Iterator[Trainer]:
    """Build a `Trainer`, and close its environments on exit.

    Its config has the device, the precision and the threads resolved. `saved` are the spaces
    of a run that is being resumed.
    """
    hardware.check_device(config.device.name)
    check_installed(config.log.to)
    algorithm = config.algo.build()
    if not isinstance(algorithm, Algorithm):
        raise InputError(
            f"algo._target_={config.algo.target} should be a subclass of rlgrad.algos.Algorithm."
        )
    if config.diagnostics.gradient_noise:
        check_measurable(algorithm, config.env.num_envs, ranks)

    with denormals_flushed(), torch_threads(1), ExitStack() as stack:
        pool_seed = derive_seed(config.seed, Stream.OPPONENTS, 1 + ranks.index)
        pool = OpponentPool(config.env, pool_seed)
        envs = stack.enter_context(
            closing(training_envs(config, algorithm, pool, rank=ranks.index, saved=saved))
        )
        check_envs(config, algorithm, envs, rank=ranks.index)
        check_opponent(config, envs)
        algorithm.check_actions(envs.spaces.action_space)
        if envs.num_envs != config.env.num_envs:
            config = config.changed(env=config.env.changed(num_envs=envs.num_envs)).fitted()
            algorithm = config.algo.build()
        target = envs.target_score if config.env.target_score == "auto" else config.env.target_score
        if target is None:
            config = _without_target(config)

        agent = build_agent(config, envs.spaces, algorithm.uses_values)
        config = resolve_hardware(config, agent, envs.mask.device)
        if not envs.mask.is_cpu:  # only now is it known that the agent follows a simulator
            check_fits(config, envs.spaces, envs.num_columns, algorithm)
        ranks.connect(config.device.name)
        stack.enter_context(kernels(config.device.precision, config.device.deterministic))
        agent.place(config.device.name, config.device.precision)
        pool.seat(agent)
        opponents = pool if envs.is_self_play else None
        yield _assemble(config, ranks, envs, agent, algorithm, target, opponents)


def _assemble(
    config: Config,
    ranks: Ranks,
    envs: Envs,
    agent: Agent,
    algorithm: Algorithm,
    target: float | None,
    pool: OpponentPool | None,
) -> Trainer:
    """Build the parts that play and learn around an agent that is on its device."""

    def seed(stream: Stream) -> int:
        return derive_seed(config.seed, stream, ranks.index)

    env = config.env
    if env.bootstrap_terminations == "auto":
        env = env.changed(bootstrap_terminations=envs.bootstraps_terminations)
    rewards = RewardScaling(env, algorithm.discount, agent.return_scale, ranks)
    replayer = build_replayer(config, agent)
    limited = list(config.constraints)
    collector = Collector(envs, agent, rewards, seed(Stream.ACTIONS), replayer, limited)
    teacher, demonstrations = _teacher(config, envs, agent, seed(Stream.TEACHER))

    with seeded(derive_seed(config.seed, Stream.AUXILIARY_WEIGHTS)):
        spaces = envs.spaces
        head = algorithm.make_head(agent.width, spaces.observation_space, spaces.action_space)
    if head is not None:
        head = head.to(agent.device).eval()
    learner = Learner(agent, config.optimizer, seed(Stream.MINIBATCHES), head, replayer, ranks)

    constraints = Constraints(config, ranks) if limited else None
    max_window = max(config.train.stop_window, config.checkpoint.best_window)
    scores = Scores(target, max_window, config.log.running_return_smoothing, config.constraints)
    shared = config, agent, algorithm, learner
    return Trainer(
        config=config,
        ranks=ranks,
        agent=agent,
        finished=FinishedAgent(agent, config.train.average_weights, config.eval.greedy is True),
        collector=collector,
        algorithm=algorithm,
        learner=learner,
        replayer=replayer,
        scores=scores,
        stop_rule=StopRule(config.train, scores),
        learning=Learning(*shared, collector, scores, RareLosses(agent), constraints),
        imitation=Imitation(*shared, demonstrations, teacher) if demonstrations else None,
        pool=pool,
    )


def _teacher(
    config: Config, envs: Envs, agent: Agent, seed: int
) -> tuple[FixedPolicy | None, Demonstrations | None]:
    """Return the teacher and its demonstrations, and refuse a faulty fixed policy at once."""
    imitate = config.imitate
    if config.policy:
        FixedPolicy("policy", config.policy, envs, seed).act()
        if not config.eval.episodes:
            raise InputError(f"policy={config.policy} is only scored. Use eval.episodes=1 or more.")
    if config.policy or not (imitate.policy or imitate.data):
        return None, None
    if (imitate.policy and imitate.data) or config.init_from:
        raise InputError("Give only one of imitate.policy, imitate.data and init_from.")
    apply_temperature(agent.policy_head, imitation.TEMPERATURE)
    demonstrations = Demonstrations(agent)
    if imitate.data:
        demonstrations.read(imitate.data)
        return None, demonstrations
    teacher = partial(FixedPolicy, "imitate.policy", imitate.policy or "", envs, seed)
    teacher().act()
    return teacher(), demonstrations


def _without_target(config: Config) -> Config:
    if config.train.stop_is_default:
        return config.changed(train=config.train.changed(stop_when_solved=False))
    if config.train.stop_when_solved == "confirmed":
        raise InputError(
            f"train.stop_when_solved=confirmed needs a score to reach, and {config.env.label} has "
            "none. Add env.target_score=NUMBER."
        )
    return config


def resolve_hardware(config: Config, agent: Agent, simulator: torch.device) -> Config:
    """Return the config with its device, precision and threads chosen.

    With `device=auto`, the agent goes where a simulator keeps its tensors.
    """
    name: str = config.device.name
    if name == "auto" and simulator.type != "cpu":
        name = simulator.type
    name, precision = hardware.choose_device(
        agent, name, config.device.precision, config.env.num_envs
    )
    if name == "cuda" and simulator.type == "cuda":
        torch.cuda.set_device(simulator)
    threads = config.train.torch_threads
    if threads == "auto":
        threads = hardware.choose_threads(agent)
    return config.changed(
        device=config.device.changed(name=name, precision=precision),
        train=config.train.changed(torch_threads=threads),
    )
