import json
import os
import shutil
import subprocess
import sys
from functools import partial

import cv2
import numpy as np
import pytest

from rlgrad import make_config, train
from rlgrad.cli import eval as eval_command
from rlgrad.cli import export as export_command
from rlgrad.envs.render import Window
from rlgrad.report.intervals import mean_interval
from tests.helpers import SHORT_PONG, contents, gif_frames, summary, toy_config

PONG_BACKGROUND, PONG_PLAYER = (144, 72, 17), (92, 186, 92)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    cartpole = ("train.total_steps=1100", "algo.epochs=1", "eval.episodes=5")
    train(make_config(*cartpole), folder / "cartpole")
    files = folder / "cartpole" / "checkpoints"
    shutil.copy(files / "previous.pt", files / "best.pt")  # of step 0, so that the two differ
    train(make_config(*SHORT_PONG, "train.total_steps=64", "env.processes=1"), folder / "pong")
    train(
        toy_config("Faulty", "train.total_steps=8", "eval.episodes=0", fault="print"),
        folder / "own",
    )
    return folder


@pytest.fixture
def command(runs, monkeypatch, call):
    monkeypatch.chdir(runs)
    return partial(call, main=eval_command.main)


@pytest.fixture
def result(command):
    return lambda *arguments: json.loads(command(*arguments, "--json")[1])


def test_the_result_and_its_interval(result, command, runs):
    before = contents(runs)
    scores = result("cartpole", "--episodes", 7)
    assert scores["episodes"] == len(scores["returns"]) == 7
    assert (scores["mean"], scores["std"]) == (
        np.mean(scores["returns"]),
        np.std(scores["returns"]),
    )
    assert tuple(scores["ci"]) == mean_interval(scores["returns"])
    assert "{:.1f} to {:.1f}".format(*scores["ci"]) in command("cartpole", "--episodes", 7)[1]
    assert contents(runs) == before


def test_episodes_are_fresh_and_a_seed_repeats_them(result, runs):
    own = summary(runs / "cartpole")["eval"]["returns"]
    assert result("cartpole")["returns"] == result("cartpole")["returns"] != own
    assert result("cartpole", "--seed", 0)["returns"] == own


def test_best_or_last_and_sampled_or_greedy(result):
    assert result("cartpole", "--checkpoint", "best")["steps"] == 0 < result("cartpole")["steps"]
    assert result("cartpole/checkpoints/best.pt") == result("cartpole", "--checkpoint", "best")
    greedy = result("cartpole", "--greedy")
    assert greedy == result("cartpole", "eval.greedy=true")
    assert greedy["returns"] != result("cartpole", "eval.greedy=true", "--sample")["returns"]


def test_another_environment_setting(result):
    # With every action stuck the paddle never moves, so the policy makes no difference.
    short = ("pong", "--episodes", 2, "env.noop_max=0", "env.max_frames=3000")
    assert result(*short, "env.sticky_actions=1")["returns"] == [-20, -20]
    assert result(*short, "env.sticky_actions=0")["returns"] != [-20, -20]


def test_json_is_all_that_standard_output_gets(command):
    code, output, errors = command("own", "--trust", "--json", "--episodes", 1)
    assert (code, json.loads(output)["ci"], errors) == (0, None, "chatter\n")


def test_a_gif_of_pong_has_the_games_own_colours(command, tmp_path):
    file = tmp_path / "new folder" / "pong.gif"
    command("pong", "--episodes", 1, "eval.max_episode_steps=40", "--video", file)
    frames = gif_frames(file.read_bytes())
    assert frames.shape[1:] == (210, 160, 3)
    assert len(frames) > 20
    assert {PONG_BACKGROUND, PONG_PLAYER} <= set(map(tuple, frames[-1].reshape(-1, 3).tolist()))


def test_an_mp4_with_no_display_holds_one_whole_episode_that_was_scored(runs, tmp_path):
    hidden = ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER", "PYGAME_HIDE_SUPPORT_PROMPT")
    program = [sys.executable, "-c", "from rlgrad.cli.eval import main; main()"]
    process = subprocess.run(
        [*program, runs / "cartpole", "--episodes=1", "--json", "--video", tmp_path / "a.mp4"],
        env={name: value for name, value in os.environ.items() if name not in hidden},
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (0, "")
    video = cv2.VideoCapture(str(tmp_path / "a.mp4"))
    frames = [video.read()[1] for _ in range(int(video.get(cv2.CAP_PROP_FRAME_COUNT)))]
    assert len(frames) == json.loads(process.stdout)["mean"]  # CartPole pays 1 a step
    assert (frames[0] != frames[-1]).any()
    assert np.ptp(frames[0], axis=-1).max() > 50  # the pole is brown


def test_watching_shows_every_step_of_every_episode(result, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    show, shown = Window.show, []
    monkeypatch.setattr(Window, "show", lambda *arguments: shown.append(show(*arguments)))
    assert sum(result("cartpole", "--watch", "--episodes", 2)["returns"]) == len(shown)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "nowhere does not exist"),
        (".", "Give one of the runs in it"),
        ("cartpole/metrics.jsonl", "is no checkpoint"),
        ("cartpole/checkpoints/last.pt --checkpoint best", "is a checkpoint already"),
        ("cartpole --episodes 0", "1 or more"),
        ("cartpole eval.episodes=0", "1 or more"),
        ("cartpole --seed -1", "seed=-1: should be"),
        ("cartpole algo.gamma=0.5", "algo.gamma cannot change an evaluation"),
        ("cartpole env.clip_rewards=true", "env.clip_rewards cannot change"),
        ("cartpole env=pong", "env cannot change"),
        ("cartpole env.id=Acrobot-v1", "do not fit the environment: its observation_space"),
        ("pong env.stiky_actions=0.25", "Did you mean 'sticky_actions'?"),
        ("pong env.sticky_actions=2", "less than or equal to 1"),
        ("cartpole --video a.avi", "ends in .gif or .mp4"),
        ("cartpole --video cartpole/config.yaml/a.gif", "is no folder"),
        ("own", "add --trust"),
        ("own --trust --video a.gif", "--video needs pictures"),
    ],
)
def test_a_mistake_gets_a_short_message(arguments, message, command, as_another_user):
    as_another_user()
    code, output, errors = command(*arguments.split())
    assert (code, output) == (2, "")
    assert message in errors.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere --onnx a.onnx", "does not exist"),
        ("pong --onnx pong/checkpoints/last.pt", "in .onnx"),
    ],
)
def test_export_refuses_the_same_way(arguments, message, command):
    code, _, errors = command(*arguments.split(), main=export_command.main)
    assert code == 2
    assert message in errors


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        *((command, "--help") for command in ("train", "eval", "export", "report")),
        ("train", "--cfg job"),
        ("eval", "RUN --episodes 1"),
        ("eval", "RUN --episodes 1 --json"),
    ],
)
def test_a_command_is_quiet_when_its_reader_has_gone(command, arguments, tmp_path):
    if "RUN" in arguments:
        train(make_config("train.total_steps=16", "eval.episodes=0"), tmp_path / "RUN")
    reader, writer = os.pipe()
    os.close(reader)
    program = [sys.executable, "-c", f"from rlgrad.cli.{command} import main; main()"]
    with open(writer, "wb") as output:
        result = subprocess.run(
            [*program, *arguments.split()], cwd=tmp_path, stdout=output, stderr=subprocess.PIPE
        )
    assert (result.returncode, result.stderr) == (0, b"")
