"""rlgrad's PPO beside Stable-Baselines3's, SBX's, rsl_rl's and the bare environment.

They take turns, each in a fresh process, so that a noisy machine slows all alike.
Run it when nothing else does. Needs the `benchmark` extra. Only `--parts cuda` uses a GPU.
"""

import argparse
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import contestants
from contestants import ZOO_CARTPOLE, Threads, Timing, rlgrad_steps
from feature_table import print_table
from feature_trials import ROWS
from footprint import peak_bytes

from rlgrad.system.processes import usable_cores

PARTS = (
    *("same-work", "small-network", "own-settings", "time-to-score", "busy", "batched"),
    *("simulator", "start", "features"),
)
SB3_STEPS = {"pong": 2048, "cartpole": 8192}
# Where CleanRL's published curve, with the same settings as the RL Zoo's, reaches +18.
PEER_STEPS_TO_SOLVE_PONG = 3_300_000


class Result(NamedTuple):
    """What one contestant's process measured."""

    timing: Timing | None  # None: the target was not reached
    peak_bytes: int


def measure(contestant: Callable[[], Timing | None]) -> Result:
    """Run a contestant in a fresh process."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        future = pool.submit(contestant)
        peak = peak_bytes(future.done)
        return Result(future.result(), peak)


@cache
def best_threads(env: str) -> Threads:
    """Return the threads and processes with which SB3 is fastest."""
    cores, speeds = usable_cores(), {}
    for threads in sorted({Threads(1, False), Threads(cores, False), Threads(cores, True)}):
        trial = partial(contestants.sb3_steps, SB3_STEPS[env] // 2, env, threads)
        speeds[threads] = measure(trial).timing.speed
        print(f"  SB3 on {env} with {threads}: {speeds[threads]:,.0f} steps/s", flush=True)
    return max(speeds, key=speeds.__getitem__)


def sb3(env: str) -> Callable[[], Timing]:
    """Return SB3 at its best on this environment."""
    return partial(contestants.sb3_steps, SB3_STEPS[env], env, best_threads(env))


def spread(values: Sequence[float], form: str) -> str:
    """Return the median and the range as text."""
    middle, low, high = (format(f(values), form) for f in (statistics.median, min, max))
    return f"{middle} ({low} to {high})" if len(values) > 1 else middle


def race(
    title: str, rounds: int, entries: dict[str, Callable[[], Timing]], first_is_peer: bool = False
) -> None:
    """Compare the first entry with each of the others, round by round. Ratios are rlgrad's lead."""
    print(f"\n{title}", flush=True)
    turns = [{name: measure(entry) for name, entry in entries.items()} for _ in range(rounds)]
    first = next(iter(entries))
    for name in entries:
        speeds = [turn[name].timing.speed for turn in turns]
        ratios = [turn[first].timing.speed / turn[name].timing.speed for turn in turns]
        if first_is_peer:
            ratios = [1 / ratio for ratio in ratios]
        peak = max(turn[name].peak_bytes for turn in turns)
        line = f"  {name}: {spread(speeds, ',.0f')} steps/s, {peak / 1e9:.2f} GB"
        if (score := turns[0][name].timing.score) is not None:
            line += f", score {score:.0f}"
        print(line if name == first else f"{line}; ratio {spread(ratios, '.2f')}", flush=True)


def same_work(rounds: int, has_bf16: bool) -> None:
    """Time Pong with the same network and batch."""
    for precision in ("fp32", "bf16")[: 1 + has_bf16]:
        settings = ("env=pong", "network=nature_cnn", f"device.precision={precision}")
        entries = {f"rlgrad, {precision}": partial(rlgrad_steps, 4096, *settings)}
        title = "The same work: Pong, Nature CNN, 84x84, the RL Zoo's settings"
        race(title, rounds, entries | {"SB3, fp32": sb3("pong")})


def small_network(rounds: int) -> None:
    """Time CartPole with the same network and batch."""
    entries = {"rlgrad, fp32": partial(rlgrad_steps, 16384, *ZOO_CARTPOLE)}
    title = "The same work: CartPole, the RL Zoo's settings"
    race(title, rounds, entries | {"SB3, fp32": sb3("cartpole")})


def own_settings(rounds: int) -> None:
    """Time Pong with each library's own settings."""
    entries = {
        "rlgrad": partial(rlgrad_steps, 32_768, "env=pong"),
        "SB3": sb3("pong"),
        "the bare environments": partial(contestants.bare_pong, 20_000),
    }
    race("Each with its own settings: Pong", rounds, entries)


def beside_a_busy_program(rounds: int) -> None:
    """Time Pong while another process takes a core."""
    entries = {
        "beside one busy process": partial(contestants.rlgrad_beside_busy, 20_000, "env=pong"),
        "alone": partial(rlgrad_steps, 20_000, "env=pong"),
    }
    race("Pong on a machine that is doing something else", rounds, entries)


def seconds_to_target(name: str, results: Sequence[Result]) -> float:
    """Print and return the median, in which a run that never got there is the slowest."""
    seconds = [result.timing.seconds if result.timing else float("inf") for result in results]
    steps = [result.timing.steps if result.timing else float("inf") for result in results]
    print(f"  {name}: {spread(seconds, ',.1f')} s, {spread(steps, ',.0f')} steps", flush=True)
    return statistics.median(seconds)


def time_to_score(cartpole_seeds: int, pong_seeds: int) -> None:
    """Time how long each library takes to solve CartPole and Pong."""
    print("\nUntil 20 training episodes average 475 on CartPole, each with its own settings")
    ours = partial(contestants.rlgrad_to_target, env="cartpole")
    theirs = partial(contestants.sb3_to_cartpole_target, threads=best_threads("cartpole"))
    turns = [[measure(partial(f, seed)) for f in (ours, theirs)] for seed in range(cartpole_seeds)]
    fast, slow = map(seconds_to_target, ("rlgrad", "SB3"), zip(*turns, strict=True))
    print(f"  ratio of the medians: {slow / fast:.2f}", flush=True)
    if not pong_seeds:
        return
    print("\nUntil 20 training games average +18 on Pong, each with its own settings")
    ours = partial(contestants.rlgrad_to_target, env="pong")
    fast = seconds_to_target("rlgrad", [measure(partial(ours, s)) for s in range(pong_seeds)])
    speed = measure(sb3("pong")).timing.speed
    slow = PEER_STEPS_TO_SOLVE_PONG / speed
    print(f"  SB3, extrapolated: {slow:,.0f} s for {PEER_STEPS_TO_SOLVE_PONG:,} steps")
    print(f"  ratio, extrapolated: {slow / fast:.0f}")


def batched(rounds: int, seeds: int = 5) -> None:
    """Time a batched CartPole."""
    fast = partial(rlgrad_steps, 500_000, "experiment=cartpole_fast")
    peers = {
        f"SB3, the same batch, {threads} threads": partial(
            contestants.sb3_batched, 200_000, threads
        )
        for threads in sorted({1, usable_cores()})
    }
    entries = {"rlgrad": fast, "SB3, the Zoo's settings": sb3("cartpole"), **peers}
    race("experiment=cartpole_fast", rounds, entries)
    print(
        "\nTo a policy that evaluates at 475, beside SB3 until its training episodes average that"
    )
    theirs = partial(contestants.sb3_to_cartpole_target, threads=best_threads("cartpole"))
    contest = (contestants.rlgrad_to_evaluation, theirs)
    turns = [[measure(partial(f, seed)) for f in contest] for seed in range(seeds)]
    fast_seconds, slow = map(seconds_to_target, ("rlgrad", "SB3"), zip(*turns, strict=True))
    print(f"  ratio of the medians: {slow / fast_seconds:.1f}", flush=True)
    many = ("experiment=cartpole_fast", "env.num_envs=4096")
    lengths = {f"{n:,} steps": partial(rlgrad_steps, n, *many) for n in (500_000, 5_000_000)}
    race("4,096 environments, and ten times the steps", 1, lengths)


def start_up(rounds: int) -> None:
    """Time the way from the command to the first update."""
    print("\nFrom the command to the first update, beside importing torch for one optimizer step")
    for env in ("cartpole", "pong"):
        pairs = [
            (contestants.seconds_to_first_update(env), contestants.seconds_to_an_optimizer_step())
            for _ in range(rounds)
        ]
        seconds, ratios = [ours for ours, _ in pairs], [ours / bare for ours, bare in pairs]
        print(f"  {env}: {spread(seconds, '.1f')} s; ratio {spread(ratios, '.2f')}", flush=True)


def simulator(rounds: int, device: str = "cpu", count: int = 1024, updates: int = 6) -> None:
    """Time a torch simulator beside rsl_rl."""
    ours = partial(contestants.rlgrad_on_pole, device, count, updates)
    entries = {"rsl_rl": partial(contestants.rsl_rl_on_pole, device, count, updates)}
    entries["rlgrad"] = ours
    if device == "cuda":
        opaque = partial(ours, "env._target_=pole.OpaquePole")
        entries["rlgrad, the simulator outside the graph"] = opaque
    title = f"The same work on {device}: a torch simulator of {count:,} environments"
    race(title, rounds, entries, first_is_peer=True)


def breakout_on_cuda(rounds: int) -> None:
    """Time training on Breakout, beside the emulators alone."""
    settings = ("experiment=breakout_fast", "device=cuda", "eval.episodes=0")
    entries = {
        "rlgrad, training": partial(contestants.rlgrad_after_warm_up, 100_000, *settings),
        "ale-py's vector environment": partial(contestants.ale_vector, "breakout", 128, 60_000),
    }
    race("Breakout on every core", rounds, entries)


def on_cuda(rounds: int) -> None:
    """Time all that is for a GPU, which includes a whole run of Pong and one of Breakout."""
    simulator(rounds, "cuda", count=4096, updates=50)
    breakout_on_cuda(rounds)

    classic = ("env=pong", "network=nature_cnn", "device=cuda", "device.precision=tf32")
    entries = {
        "rlgrad": partial(rlgrad_steps, 50_000, *classic),
        "SB3": partial(contestants.sb3_steps, 16_384, "pong", Threads(1, True), "cuda"),
    }
    race("The same work on cuda: Pong, Nature CNN, 84x84, the RL Zoo's settings", rounds, entries)

    for settings in ("algo=ppo env=pong", "experiment=breakout_fast"):
        run = contestants.rlgrad_command(*settings.split())
        print(f"\n{settings}: {run.score} after {run.steps:,} steps and {run.seconds:.0f} s")


def count(text: str) -> int:
    """Parse a positive whole number."""
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"'{text}' should be a whole number, 1 or more")
    return int(text)


def main() -> None:
    """Run the parts that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=(*PARTS, "cuda"), default=PARTS)
    parser.add_argument("--rounds", type=count, default=3, help="and seeds on CartPole")
    parser.add_argument(
        "--pong-seeds", type=int, default=5, help="each takes minutes; 0 skips them"
    )
    features = parser.add_argument_group("for --parts features")
    features.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    features.add_argument("--peers", nargs="*", choices=("sb3", "sbx"), default=("sb3", "sbx"))
    features.add_argument("--peers-path", type=Path, help="a folder that they are installed in")
    features.add_argument("--older", type=Path, help="a checkout of rlgrad to compare with")
    args = parser.parse_args()

    from rlgrad.system.device import (  # here, or every contestant would load torch
        cpu_has_bf16,
        cpu_name,
    )

    print(f"{cpu_name()}, {usable_cores()} cores, {'with' if cpu_has_bf16() else 'no'} bf16")
    print("Each figure is a median, with the lowest and the highest in brackets.", flush=True)
    if "same-work" in args.parts:
        same_work(args.rounds, cpu_has_bf16())
    if {"same-work", "small-network"} & {*args.parts}:
        small_network(args.rounds)
    if "own-settings" in args.parts:
        own_settings(args.rounds)
    if "time-to-score" in args.parts:
        time_to_score(args.rounds, args.pong_seeds)
    if "busy" in args.parts:
        beside_a_busy_program(args.rounds)
    if "batched" in args.parts:
        batched(args.rounds)
    if "simulator" in args.parts:
        simulator(args.rounds)
    if "start" in args.parts:
        start_up(args.rounds)
    if "features" in args.parts:
        print_table(args.rows, args.rounds, args.peers, args.peers_path, args.older)
    if "cuda" in args.parts:
        on_cuda(args.rounds)


if __name__ == "__main__":
    main()
