"""`rlgrad-eval`"""

import json
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import redirect_stdout

from rlgrad.cli.common import agent_parser, check_output, exit_codes, path, write_output
from rlgrad.config.types import Row, Settings
from rlgrad.frontend.arguments import parse_overrides
from rlgrad.runs.console import describe_evaluation
from rlgrad.system.text import say, score_text, write
from rlgrad.training.preload import preload_training

_EXAMPLES = """\
  rlgrad-eval runs/pong --episodes 100 --json
  rlgrad-eval runs/pong --checkpoint best --greedy env.sticky_actions=0.25
  rlgrad-eval runs/pong --episodes 1 --video pong.gif
  rlgrad-eval runs/maze --random --trace steps.csv
"""


def main() -> None:
    """Score a stored agent, and print the result."""
    args = _parser().parse_intermixed_args()
    with exit_codes():
        overrides = parse_overrides(args.overrides) | _flags_as_overrides(args)
        if args.video:
            check_output("--video", args.video, (".gif", ".mp4"))
        if args.trace:
            check_output("--trace", args.trace, (".csv",))
        with redirect_stdout(sys.stderr):  # what an environment prints is no part of the result
            result, text = _evaluate(args, overrides)
        if args.json:  # redacting its numbers would break it
            write(json.dumps(result), sys.stdout)
        else:
            say(text)


def _parser() -> ArgumentParser:
    parser = agent_parser("rlgrad-eval", "Score a trained agent on fresh episodes.", _EXAMPLES)
    add = parser.add_argument
    add("overrides", nargs="*", default=[], metavar="KEY=VALUE", help="change an env or eval key")
    add("--episodes", type=_count, metavar="N", help="default: the run's eval.episodes, or 20")
    add("--seed", type=int, metavar="S", help="default: the run's own plus one")
    actions = parser.add_mutually_exclusive_group().add_argument
    actions("--greedy", action="store_true", help="take the most likely action")
    actions("--sample", action="store_true", help="draw actions from the policy")
    actions("--random", action="store_true", help="score random actions on the same seeds instead")
    add("--json", action="store_true", help="print the result as JSON")
    add("--video", type=path, metavar="FILE", help="write one of the episodes as .gif or .mp4")
    add("--trace", type=path, metavar="FILE", help="write every step of every episode as .csv")
    add("--watch", action="store_true", help="play the episodes one by one in a window")
    return parser


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"'{text}' should be a whole number, 1 or more")
    return int(text)


def _flags_as_overrides(args: Namespace) -> Settings:
    values = {
        "eval.episodes": args.episodes,
        "seed": args.seed,
        "eval.greedy": args.greedy if args.greedy or args.sample else None,
        "env.num_envs": 1 if args.watch else None,
    }
    return {key: value for key, value in values.items() if value is not None}


def _evaluate(args: Namespace, overrides: Settings) -> tuple[Row, str]:
    preload_training()
    # Imported here, so that --help does not wait for torch.
    from rlgrad.envs.make import env_factory
    from rlgrad.envs.render import Video, Window, check_renders
    from rlgrad.envs.spec import Viewer
    from rlgrad.envs.trajectory_csv import Trace
    from rlgrad.inference.load import load_trained
    from rlgrad.report.intervals import mean_interval
    from rlgrad.training.evaluation import evaluate

    trained = load_trained(args.run, args.checkpoint, args.trust, overrides)
    video = Video(trained.config.eval.video_steps)
    viewers: list[Viewer] = [video] if args.video else []
    if args.video or args.watch:
        check_renders(env_factory(trained.config.env), "--video" if args.video else "--watch")
    if args.watch:
        viewers.append(Window("--watch"))

    trace = Trace() if args.trace else None
    agent = None if args.random else trained.agent
    evaluation = evaluate(agent, trained.config, viewers, trace, trained.check_envs)
    episode_seed = trained.config.eval.seed
    result = evaluation.summary() | {
        "ci": mean_interval(evaluation.returns),
        "checkpoint": str(trained.file),
        "steps": trained.steps,
        "seed": trained.config.seed if episode_seed is None else episode_seed,
        "random": args.random,
        "policy": trained.config.policy,
    }
    text = _describe(result, trained.config.eval.max_episode_steps)
    if args.video:
        is_gif = args.video.suffix.lower() == ".gif"
        write_output(args.video, video.gif() if is_gif else video.mp4())
        part = "one episode of" if video.is_whole else "cut by eval.video_steps after"
        text += f"\nVideo:       {args.video}, {part} {len(video):,} steps"
    if trace:
        write_output(args.trace, trace.csv())
        text += f"\nTrace:       {args.trace}, {trace.rows:,} steps"
    return result, text


def _describe(result: Row, max_episode_steps: int) -> str:
    worst = min(result["returns"])
    best = max(result["returns"])
    if result["ci"] is None:
        interval = "none from one episode"
    elif worst == best:
        interval = "none, since every episode scored the same"
    else:
        low, high = map(score_text, result["ci"])
        interval = f"{low} to {high} for the mean, with 95% confidence"
    actions = "greedy" if result["greedy"] else "drawn"
    agent = f"{result['checkpoint']}, from step {result['steps']:,}, with {actions} actions"
    if result["policy"]:
        agent = f"policy={result['policy']},"
    return (
        f"Agent:       {'none: random actions' if result['random'] else agent} "
        f"and seed {result['seed']}\n"
        f"{describe_evaluation(result, max_episode_steps, has_agent=False)}\n"
        f"Interval:    {interval}\n"
        f"Range:       {worst:g} to {best:g}"
    )
