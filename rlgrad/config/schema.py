"""Every key that rlgrad reads itself: its type, its role, its default and its meaning.

The files in `conf/` change some of these defaults, and add the options of each `_target_`.
"""

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import PrivateAttr, model_validator

from rlgrad.config.components import Component, Section, Wrapper
from rlgrad.config.types import (
    AGENT,
    DOTTED,
    EVALUATION,
    INTERNAL,
    LEARNING,
    LISTED,
    MACHINE,
    PLAY,
    RECORD,
    RESUME,
    SCORE,
    Count,
    CountOrZero,
    Finite,
    Fraction,
    Positive,
    Settings,
    Share,
    Temperature,
    TwoOrMore,
    Weight,
    with_dotted_keys,
)

FROM_PYTHON = "rlgrad.envs.from_python"  # the target of an environment that has no importable name
# Their inner keys are the user's to name.
OPEN_KEYS = ("env.kwargs", "env.log_info", "env.reset_options", "eval.env.", "constraints.")
BUDGET_KEYS = ("train.total_steps", "train.total_episodes")
FITTED = {"horizon": "by_budget", "minibatch_size": "auto"}  # options that `Config.fitted` chooses
AutoChoice = Literal["auto"]
Autoreset = Literal["next_step", "same_step", "disabled"]


class EnvConfig(Component):
    """The `env` section: which environment is played, and how its values are read."""

    num_envs: Annotated[Count, LEARNING | PLAY] = 8  # environments that play side by side
    processes: Annotated[Count | AutoChoice, MACHINE | PLAY] = 1  # that step them; auto: if it pays
    vectorized: Annotated[bool, LEARNING] = False  # one simulator steps them all in one call
    # When such a simulator resets an episode, if it does not declare that itself.
    autoreset: Annotated[Autoreset | None, INTERNAL | RESUME | PLAY] = None
    self_play: Annotated[bool, SCORE] = False  # players that take turns always learn this way
    cooperative: Annotated[bool | AutoChoice, SCORE] = (
        "auto"  # in self-play. auto: by random games.
    )
    pool_size: Annotated[Count, LEARNING] = 8  # the earlier policies that self-play keeps
    pool_every_steps: Annotated[Count, LEARNING] = 20_000  # between two of them
    frame_stack: Annotated[Count | None, LEARNING | AGENT] = None  # the latest steps, seen at once
    # The most items in a Sequence observation. null: as many as a Discrete action picks from.
    max_items: Annotated[Count | None, LEARNING | AGENT] = None
    reward_weights: Annotated[tuple[Finite, ...] | None, SCORE] = None  # for a vector of rewards
    # Whether the critic estimates what would have followed a time limit.
    bootstrap_truncations: Annotated[bool, LEARNING] = True
    # Whether a terminal state counts as paying its reward for ever.
    bootstrap_terminations: Annotated[bool | AutoChoice, LEARNING] = "auto"  # auto: in ManiSkill
    render: Annotated[bool, RECORD] = False  # watch the first one in a window
    clip_rewards: Annotated[bool, LEARNING] = False  # to [-1, 1]
    reward_scale: Annotated[Positive, LEARNING] = 1.0  # a factor after clipping
    # The score that counts as solved. auto: the environment's own, which is 18 for Pong.
    target_score: Annotated[Finite | AutoChoice | None, LEARNING] = "auto"
    kwargs: Annotated[Settings, SCORE] = {}  # arguments for the environment
    wrappers: Annotated[tuple[Wrapper, ...], SCORE] = ()  # innermost first
    # The class names of further wrappers whose rewards serve learning, and are not the score.
    learning_wrappers: Annotated[tuple[str, ...], LISTED, SCORE | RESUME] = ()
    reset_options: Annotated[Settings, SCORE] = {}  # for each `reset(options=...)`
    # Numbers from `info` to log for each episode.
    log_info: Annotated[dict[str, Literal["sum", "mean", "last"]], DOTTED, RECORD | PLAY] = {}
    action_mask: Annotated[bool, LEARNING | PLAY] = False  # obey the environment's masks
    scale_actions: Annotated[bool, LEARNING | AGENT] = False  # -1 to 1 spans a Box's bounds
    # By the mean and deviation so far. auto: unless the network is the user's own.
    normalize_observations: Annotated[bool | AutoChoice, LEARNING | AGENT] = False
    normalize_rewards: Annotated[bool, LEARNING] = False  # by the running size of a return
    _given: Callable[..., Any] | None = PrivateAttr(None)  # from Python, in place of the target
    _takes_arguments: bool = PrivateAttr(True)

    @property
    def arguments(self) -> Settings:
        """The keyword arguments that the environment is made with."""
        arguments = self.options | self.kwargs
        if self._given and self.target == FROM_PYTHON:
            del arguments["name"]
        if self.frame_stack and self.stacks_itself:
            arguments["frame_stack"] = self.frame_stack
        return arguments if self._takes_arguments else {}

    @property
    def stacks_itself(self) -> bool:
        """Whether the environment carries out `frame_stack`, as Atari does, and not the agent."""
        return "frame_stack" in inspect.signature(self.locate()).parameters

    @property
    def agent_options(self) -> Settings:
        """The keys that the agent carries out, although they are about the environment."""
        keys = ("normalize_observations", "normalize_rewards", "scale_actions")
        return {key: getattr(self, key) for key in keys}

    @property
    def label(self) -> str:
        """What the user calls this environment."""
        keys = ("id", "game", "name") if self.target.startswith("rlgrad.") else ()
        return str(next((self.options[key] for key in keys if key in self.options), self.target))

    def locate(self) -> Callable[..., Any]:
        """Return the class or function that makes the environment."""
        return self._given or super().locate()


class NetworkConfig(Component):
    """The `network` section: the encoder's target, and what the agent adds around it."""

    # One encoder for the policy and the value, or one each. auto: one, if it is a CNN.
    shared: Annotated[bool | AutoChoice, LEARNING | AGENT] = "auto"
    init: Annotated[Literal["orthogonal", "uniform"], LEARNING] = "orthogonal"  # uniform: torch's
    # Of a Box action, at the start. auto: 1 / sqrt(its dimensions).
    action_std: Annotated[Positive | AutoChoice, LEARNING] = 1.0
    # Whether Atari's actions share weights where they move the stick or press the button alike.
    joystick: Annotated[bool, LEARNING | AGENT] = False
    # Whether neighbouring values of a wide Discrete action share smooth terms.
    smooth_choices: Annotated[bool, LEARNING | AGENT] = True
    # The critic's own `hidden`. null: the same as the policy's.
    critic_hidden: Annotated[tuple[Count, ...] | None, LEARNING | AGENT] = None
    # What counts as an image. bytes: only uint8 with two or three axes.
    images: Annotated[Literal["auto", "bytes"], LEARNING] = "auto"
    # A layer after the encoder that remembers earlier steps.
    memory: Annotated[Literal["gru", "lstm", "transformer"] | None, LEARNING | AGENT] = None
    memory_size: Annotated[Count, LEARNING | AGENT] = 64  # that layer's width
    # Whether a transformer also keeps what stood out in its whole context.
    long_memory: Annotated[bool, LEARNING | AGENT] = True
    # The steps that a gradient flows back through, and that a transformer sees.
    sequence_length: Annotated[Count, LEARNING] = 32
    # The parts of a Dict observation that each sees. null: all.
    policy_keys: Annotated[tuple[str | int, ...] | None, LISTED, LEARNING | AGENT] = None
    # As `policy_keys`, for the critic.
    critic_keys: Annotated[tuple[str | int, ...] | None, LISTED, LEARNING | AGENT] = None


class OptimizerConfig(Component):
    """The `optimizer` section: a torch optimizer, its schedule and the gradient's limit."""

    lr: Annotated[Positive, LEARNING | RESUME]  # each optimizer's file has its own default
    # linear: the rate falls to zero at the end of the budget. adaptive: it follows `target_kl`.
    schedule: Annotated[Literal["constant", "linear", "adaptive"], LEARNING | RESUME] = "linear"
    target_kl: Annotated[Positive, LEARNING | RESUME] = 0.01  # how far one update should move
    warmup_steps: Annotated[CountOrZero, LEARNING] = 0  # it rises from zero over these agent steps
    max_grad_norm: Annotated[Positive | None, LEARNING | RESUME] = 0.5  # null: no clipping


class DeviceConfig(Section):
    """The `device` section: where and how the network is computed."""

    # Set by device=. auto: a GPU, for a network that gains from one.
    name: Annotated[Literal["auto", "cpu", "gpu", "cuda", "mps"], MACHINE] = "auto"
    # auto: bf16 where it gains, else fp32. tf32 is for NVIDIA's GPUs.
    precision: Annotated[Literal["auto", "fp32", "tf32", "bf16"], MACHINE] = "auto"
    deterministic: Annotated[bool, MACHINE] = False  # slower GPU kernels, which repeat exactly
    # As `replay`, on a GPU only. It counts while `replay` is auto.
    cuda_graphs: Annotated[bool | AutoChoice, MACHINE] = "auto"
    # Whether acting and learning are recorded once and then replayed. auto: where that matches the
    # plain call. true: unchecked, from the first step.
    replay: Annotated[bool | AutoChoice, MACHINE] = "auto"


class TrainConfig(Section):
    """The `train` section: the budget, when to stop, and the finished agent."""

    total_steps: Annotated[Count, LEARNING | RESUME] = 1_000_000  # summed over the environments
    total_episodes: Annotated[Count | None, LEARNING | RESUME] = None  # a second budget
    max_episode_steps: Annotated[Count | None, LEARNING] = None  # cuts training episodes short
    # true: once training episodes average env.target_score. confirmed: once fresh ones do too.
    stop_when_solved: Annotated[bool | Literal["confirmed"], LEARNING | RESUME] = False
    stop_is_default: Annotated[bool, RECORD] = False  # a preset's stop, which yields to a budget
    stop_window: Annotated[Count, LEARNING | RESUME] = 20  # the episodes that such a stop needs
    stop_patience: Annotated[Count | None, LEARNING | RESUME] = None  # steps with no better score
    # Below 1, the finished agent draws its likelier actions more often than it did in training.
    final_temperature: Annotated[Temperature, LEARNING | RESUME] = 1.0
    # How far a running average of the weights moves in each update. It is the finished agent.
    average_weights: Annotated[Share | None, LEARNING] = None
    callbacks: Annotated[tuple[Wrapper, ...], LISTED, LEARNING | RESUME] = ()  # each makes one
    # For the updates. auto: one for a small network, else one a core, up to 8.
    torch_threads: Annotated[Count | AutoChoice, MACHINE] = "auto"


class EvalEnvConfig(Section):
    """The `eval.env` section: how the evaluation's environment differs from training's."""

    kwargs: Annotated[Settings, SCORE | RESUME] = {}  # merged over env.kwargs
    # Each takes the place of its namesake in `env`. null: that one stays.
    wrappers: Annotated[tuple[Wrapper, ...] | None, SCORE | RESUME] = None
    # In place of env.reset_options. null: those stay.
    reset_options: Annotated[Settings | None, SCORE | RESUME] = None


class EvalConfig(Section):
    """The `eval` section: how the agent is scored."""

    env: EvalEnvConfig = EvalEnvConfig()
    episodes: Annotated[CountOrZero, EVALUATION] = 20  # for the final policy; 0 skips it
    # In self-play: random, self, or a run. auto: self in a cooperative game, and else random.
    opponent: Annotated[str, SCORE | RESUME] = "auto"
    seed: Annotated[CountOrZero | None, EVALUATION] = None  # the same episodes for all that have it
    # Whether the finished agent takes its most likely action. auto: if that scores no worse.
    greedy: Annotated[bool | AutoChoice, EVALUATION] = "auto"
    # Cuts an evaluation's episodes short.
    max_episode_steps: Annotated[Count, SCORE | RESUME] = 27_000
    every_steps: Annotated[Count | None, RECORD] = None  # also during training, to pick best.pt
    episodes_in_training: Annotated[Count, RECORD] = 10  # for each of those evaluations
    video: Annotated[bool, RECORD] = False  # one episode of each evaluation, for TensorBoard
    video_steps: Annotated[Count, RECORD | PLAY] = 3000  # the most that a video holds


class LogConfig(Section):
    """The `log` section: how often metrics are written, and where to."""

    every_steps: Annotated[Count, RECORD] = 2048  # between two rows of an update's metrics
    print_every_episodes: Annotated[Count | None, RECORD] = None  # a line with the running score
    running_return_smoothing: Annotated[Fraction, RECORD] = 0.99  # the share that an episode keeps
    # Further places to log to.
    to: Annotated[tuple[Literal["csv", "mlflow", "tensorboard", "wandb"], ...], LISTED, RECORD] = ()
    quiet: Annotated[bool, RECORD] = False  # print only errors and warnings


class CheckpointConfig(Section):
    """The `checkpoint` section: how often the run is saved."""

    # Between two checkpoints. auto: 100,000, and at least 2 seconds.
    every_steps: Annotated[Count | AutoChoice, RECORD] = "auto"
    every_episodes: Annotated[Count | None, RECORD] = None  # also after this many
    every_seconds: Annotated[Positive | None, RECORD] = 120.0  # since the last one
    best_window: Annotated[Count, RECORD] = 20  # best.pt follows the mean of this many episodes


class ImitateConfig(Section):
    """The `imitate` section: a teacher to copy before learning from rewards."""

    policy: Annotated[str | None, LEARNING] = None  # a teacher to copy first, named as `policy` is
    data: Annotated[str | None, LEARNING] = None  # or its recordings, as .npz or .csv
    steps: Annotated[Count, LEARNING] = 10_000  # the first ones of the budget, which go to that
    entropy_weight: Annotated[Weight, LEARNING] = 0.2  # higher: the copy tries other choices more


class DiagnosticsConfig(Section):
    """The `diagnostics` section: measurements that change nothing."""

    gradient_noise: Annotated[bool, RECORD] = False  # log the policy gradient's variance
    groups: Annotated[TwoOrMore, RECORD] = 8  # the most parts of a batch that are compared for it


class Config(Section):
    """All settings of one run, checked and frozen."""

    seed: Annotated[CountOrZero, LEARNING | PLAY] = 0  # of all that the run draws
    init_from: Annotated[str | None, LEARNING] = None  # a run or checkpoint with the first weights
    # In place of training, score `random` play, or the function or class that has this dotted name.
    policy: Annotated[str | None, LEARNING] = None
    tags: Annotated[tuple[str, ...], LISTED, RECORD] = ()  # words that reports show with the run
    note: Annotated[str | None, RECORD] = None  # a text that reports show with the run
    # For keys of `env.log_info`: the limit that the mean over episodes must not exceed.
    constraints: Annotated[dict[str, Finite], DOTTED, LEARNING] = {}
    imitate: ImitateConfig
    algo: Component
    env: EnvConfig
    network: NetworkConfig
    optimizer: OptimizerConfig
    device: DeviceConfig
    train: TrainConfig
    eval: EvalConfig
    log: LogConfig
    checkpoint: CheckpointConfig
    diagnostics: DiagnosticsConfig
    _fitted: tuple[str, ...] = PrivateAttr(())  # the keys of `FITTED` that were left to rlgrad

    @model_validator(mode="before")
    @classmethod
    def _log_what_is_limited(cls, values: Any) -> Any:
        """A limit is on a key's mean in an episode, but Safety-Gymnasium's are on a sum."""
        # The fields' own checks say what is wrong with a faulty value.
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            limited = with_dotted_keys(values["constraints"]).keys()
            summaries = {key: "sum" if key == "cost" else "mean" for key in limited}
            summaries |= with_dotted_keys(values["env"].get("log_info", {}))
            if limited:
                return {**values, "env": {**values["env"], "log_info": summaries}}
        return values

    def fitted(self, keys: Iterable[str] = ()) -> "Config":
        """Return a copy with these options, and those fitted before, suited to the batch."""
        count = self.env.num_envs
        counts_episodes = self.train.total_episodes or self.algo.options.get("episodes_per_update")
        steps_each = 0 if counts_episodes else self.train.total_steps // count
        # The longest that leaves 200 updates, unless the rollout would then be needlessly large.
        horizon = next((h for h in (512, 256) if 200 * h <= steps_each), 128)
        values = {
            "horizon": min(horizon, max(24, 2**14 // count)),
            "minibatch_size": max(256, 2 * count),
        }
        keys = (*self._fitted, *keys)
        config = self.changed(algo=self.algo.changed(**{key: values[key] for key in keys}))
        config._fitted = keys
        return config

    def with_env(self, factory: Callable[..., Any], takes_arguments: bool = True) -> "Config":
        """Return a copy whose environments come from `factory`, whatever the config names."""
        env = self.env.changed()
        env._given = factory
        env._takes_arguments = takes_arguments
        return self.changed(env=env)
