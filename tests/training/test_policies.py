"""Fixed policies as baselines and as teachers, and evaluations that share their episodes."""

import json
import zipfile

import numpy as np
import pytest

from rlgrad import InputError, load_agent, make_config, resume, train
from rlgrad.cli.eval import main as evaluate
from rlgrad.cli.report import main as report
from rlgrad.report.intervals import paired
from tests.helpers import assert_same_run, board, collect, open_trainer, run_command, summary
from tests.research_envs import Aim
from tests.rules.tasks import PaidLast
from tests.rules.test_any_input import Sonar
from tests.space_envs import Recall
from tests.toy_envs import Target
from tests.training.test_resume import stop_after

HERE = __name__
POLE = ("env=CartPole-v1", "eval.seed=3", "eval.episodes=6")


def lean(obs):
    return int(obs[2] > 0)


def balance(obs):
    return int(obs @ [0.05, 0.3, 3, 1] > 0)


def longer(obs):
    return obs.argmax()


def three(obs):
    return 3


def stay(obs):
    return 0


def halves(obs):
    return np.full((2, 3), 0.5)


def same(obs):
    return obs


class Remember:
    """Repeats the first thing that it saw in an episode."""

    def reset(self):
        self.first = None

    def __call__(self, obs):
        self.first = obs if self.first is None else self.first
        return int(self.first[0] > 0)


def returns(folder, *settings, env=None):
    return train(make_config(*settings, env=env), folder)["eval"]["returns"]


def test_a_rule_gets_an_ordinary_run_folder(tmp_path, call, as_another_user):
    result = train(make_config(*POLE, f"policy={HERE}.lean"), tmp_path)
    assert (result["status"], result["steps"], result["findings"]) == ("finished", 0, [])
    level = [(event.step, event.value) for event in board(tmp_path).Scalars("episode/return")]
    assert level == [(step, pytest.approx(result["eval"]["mean"])) for step in (0, 1_000_000)]
    assert resume(tmp_path) == summary(tmp_path)
    again = json.loads(call(tmp_path, "--json", "--seed=3", main=evaluate)[1])
    assert again["returns"] == result["eval"]["returns"]
    with pytest.raises(InputError, match="has no trained agent"):
        load_agent(tmp_path)
    as_another_user()
    assert f"policy={HERE}.lean" in call(tmp_path, main=evaluate)[2]


def test_shared_episodes_depend_on_nothing_but_their_seed(tmp_path):
    variants = ["seed=1", "seed=2", "env.num_envs=1", "env.num_envs=4", "eval.seed=4"]
    *alike, other = (returns(tmp_path / v, *POLE, f"policy={HERE}.lean", v) for v in variants)
    assert all(each == alike[0] for each in alike)
    assert other != alike[0]
    assert len(set(other)) > 1


def test_shared_episodes_do_not_depend_on_the_policy(tmp_path, call):
    def starts(policy):
        train(make_config(*POLE, "env.num_envs=2", f"policy={policy}"), folder := tmp_path / policy)
        call(folder, "--trace", folder / "t.csv", main=evaluate)
        table = np.loadtxt(folder / "t.csv", delimiter=",", skiprows=1)
        return sorted(table[table[:, 1] == 0, 2])

    assert len(set(first := starts("random"))) == 6
    assert first == starts(f"{HERE}.lean")


@pytest.mark.parametrize("env", [PaidLast, "batched"])
def test_other_kinds_of_environment_share_their_episodes_too(env, tmp_path):
    common = (*POLE, "env.vectorized=true") if env == "batched" else POLE[1:]
    env = None if env == "batched" else env
    first, second = (
        returns(
            tmp_path / str(n),
            *common,
            f"policy={HERE}.stay",
            f"seed={n}",
            f"env.num_envs={n}",
            env=env,
        )
        for n in (2, 3)
    )
    assert first == second


def test_a_rule_with_a_memory_has_one_for_each_environment_and_episode(tmp_path):
    assert set(returns(tmp_path, f"policy={HERE}.Remember", env=Recall)) == {1}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (f"policy={HERE}.three", "its action is 3, which is not in Discrete"),
        (f"imitate.policy={HERE}.same", r"its action has shape \(4,\)"),
        ("policy=no.such", "policy=no.such cannot be imported"),
        ("policy=random eval.episodes=0", "only scored"),
        ("imitate.policy=random imitate.data=a.npz", "only one of"),
        ("imitate.data=a.npz", "No such file"),
        ("network.hidden={pi:[64],vf:[256,256]}", r"network\.critic_hidden=\[256,256\]"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(setting, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(make_config(*setting.split()), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_agent_of_stable_baselines3_is_recognised(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as file:
        file.writestr("policy.pth", "")
    with pytest.raises(InputError, match=r"Stable-Baselines3.*imitate\.policy="):
        train(make_config({"init_from": tmp_path / "model.zip"}), tmp_path / "run")


def test_the_critic_has_a_size_of_its_own():
    with open_trainer(make_config("network.hidden=[8]", "network.critic_hidden=[16,32]")) as t:
        assert (t.agent.width, t.agent.value_head.in_features) == (8, 32)


def test_a_paired_difference_by_hand():
    """Episodes differ by 100, and the differences are 1, 2 and 3: t = 2 / (1 / sqrt(3))."""
    found = paired([[101, 202, 303]], [[100, 200, 300]] * 2)
    assert found["mean"] == 2
    assert found["ci"] == pytest.approx((2 - 4.3027 / 3**0.5, 2 + 4.3027 / 3**0.5), abs=1e-3)
    assert found["p"] == pytest.approx(0.0742, abs=1e-3)


@pytest.mark.slow
def test_one_sweep_and_one_report_compare_rules_and_agents(tmp_path, call):
    rule = f"{HERE}.balance"
    swept = (f"policy=null,random,{rule}", f"imitate.policy=null,{rule}", "seed=0,1")
    short = ("train.total_steps=1k", "eval.max_episode_steps=100", f"hydra.sweep.dir={tmp_path}")
    assert run_command("-m", *POLE, *swept, *short, cwd=".").returncode == 0
    curves = tmp_path / "curves.csv"
    result = json.loads(call(tmp_path, "--json", "--curves", curves, main=report)[1])
    groups = {group["name"]: group for group in result["groups"]}
    assert set(groups) == {*(f"policy={p}" for p in (rule, "random")), *swept_teachers(rule)}
    assert (groups[f"policy={rule}"]["scores"], result["left_out"]) == ([100, 100], [])
    assert groups["policy=random"]["paired"]["ci"][1] < -50
    level = [line.split(",") for line in curves.read_text().splitlines()]
    level = [cells for cells in level if cells[0] == f"policy={rule}" and cells[2] == "steps"]
    assert {float(cells[4]) for cells in level} == {100}
    assert float(level[-1][3]) > 500


def swept_teachers(rule):
    return ["algo=ppo", f"algo=ppo imitate.policy={rule}"]


COPY = ("train.total_steps=768", "eval.greedy=true", "eval.seed=0")


@pytest.mark.parametrize(
    ("env", "teacher", "settings"),
    [
        (Sonar, "longer", []),
        (Sonar, "longer", ["algo=reinforce"]),
        (Target, "halves", []),
        (Recall, "Remember", ["network=gru"]),
    ],
)
def test_the_copy_scores_as_its_teacher(env, teacher, settings, tmp_path):
    theirs, random = (
        np.mean(returns(tmp_path / name, *COPY, f"policy={name}", env=env))
        for name in (f"{HERE}.{teacher}", "random")
    )
    ours = returns(tmp_path / "copy", *COPY, *settings, f"imitate.policy={HERE}.{teacher}", env=env)
    assert np.mean(ours) - random > 0.93 * (theirs - random) > 0


def test_the_critic_is_fitted_before_the_algorithm_begins():
    settings = (f"imitate.policy={HERE}.longer", "imitate.steps=1k", "env.frame_stack=20")
    with open_trainer(make_config(*settings, env=Sonar)) as trainer:
        while trainer.is_imitating:
            assert "loss/policy" not in trainer.advance()[1]
        assert trainer.advance()[1]["train/explained_variance"] > 0.5


@pytest.mark.parametrize("updates", [2, 5])
def test_a_run_that_imitates_resumes_exactly(updates, tmp_path):
    settings = (f"imitate.policy={HERE}.lean", "imitate.steps=1k", "algo.horizon=8")
    config = make_config(*POLE, *settings, "train.total_steps=1200")
    train(config, tmp_path / "whole")
    stop_after(updates, config, tmp_path / "broken")
    resume(tmp_path / "broken")
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


@pytest.fixture
def trace(tmp_path, call):
    train(make_config(f"policy={HERE}.longer", env=Sonar), tmp_path / "teacher")
    call(tmp_path / "teacher", "--trace", tmp_path / "play.csv", main=evaluate)
    return tmp_path / "play.csv"


def test_recordings_teach_alike_in_any_form(trace, tmp_path):
    table = np.loadtxt(trace, delimiter=",", skiprows=1)
    np.savez(tmp_path / "play.npz", observations=table[:, 2:4], actions=table[:, 4:5])
    text = trace.read_text().replace(",", ";").replace("\n", "\r\n")
    (tmp_path / "excel.csv").write_bytes(f"{text};;;\r\n".encode("utf-8-sig"))
    first, *others = (
        returns(tmp_path / f"run_{name}", *COPY, {"imitate.data": tmp_path / name}, env=Sonar)
        for name in ("play.csv", "play.npz", "excel.csv")
    )
    assert np.mean(first) > 18.5
    assert others == [first, first]


def test_recordings_of_a_dict_of_actions_are_copied(tmp_path, call):
    train(make_config("policy=random", env=Aim), tmp_path / "teacher")
    call(tmp_path / "teacher", "--trace", tmp_path / "play.csv", main=evaluate)
    with open_trainer(make_config({"imitate.data": tmp_path / "play.csv"}, env=Aim)) as trainer:
        shown = trainer.imitation.demonstrations.sample(collect(trainer, 8)[0], seed=0)
        action = trainer.agent.converter.env_actions(shown.actions[0])[0]
        assert Aim().action_space.contains(action)
        assert np.isfinite(trainer.advance()[1]["loss/imitation"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("obs.0,action\n1,0", r"it lacks obs\.1\. It has obs\.0, action"),
        ("obs.0,obs.1,action\n1,2,0\n1,2,5", "action is 5 in line 3"),
        ("obs.0;obs.1;action\n1,5;2;0", "written as in 1234.5"),
        ("obs.0,obs.1,action\n1,5,2,0", "more cells than the header"),
        ("obs.0,obs.1,action\n", "no steps"),
        ({"observations": np.zeros((5, 3)), "actions": np.zeros(5)}, r"shape \(5, 3\)"),
        ({"observations": np.zeros((5, 2)), "actions": np.zeros(4)}, r"\[4, 5\] rows"),
        ({"obs": np.zeros((5, 2)), "actions": np.zeros(5)}, "it lacks observations"),
    ],
)
def test_faulty_recordings_are_named(content, message, tmp_path):
    file = tmp_path / ("play.csv" if isinstance(content, str) else "play.npz")
    file.write_text(content) if isinstance(content, str) else np.savez(file, **content)
    with pytest.raises(InputError, match=message):
        train(make_config({"imitate.data": file}, env=Sonar), tmp_path / "run")
