import sys

import pytest
import torch

from rlgrad.cli.train import main


@pytest.fixture
def refusal(monkeypatch, capsys, tmp_path):
    """Runs the command, which must refuse briefly and leave no file. Returns its message."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    def refuse(*arguments):
        before = set(tmp_path.rglob("*"))
        monkeypatch.setattr(sys, "argv", ["rlgrad-train", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        message = capsys.readouterr().err
        assert stop.value.code == 2
        assert len(message.splitlines()) <= 3
        assert message.startswith("Error: ")
        assert set(tmp_path.rglob("*")) - {tmp_path / "runs"} == before
        return message

    return refuse


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("algo.gama=0.9", "Unknown key 'algo.gama'. Did you mean 'algo.gamma'?"),
        ("+algo.gama=0.9", "Unknown key 'algo.gama'. Did you mean 'gamma'?"),
        ("+train.total_step=9", "Unknown key 'train.total_step'. Did you mean 'total_steps'?"),
        ("+env.num_env=9", "Did you mean 'num_envs'?"),
        ("algo.n_steps=8", "Did you mean 'algo.horizon'?"),
        ("+algo.num_steps=8", "Did you mean 'algo.horizon'?"),
        ("algo.target_kl=0.1", "Did you mean 'algo.max_kl'?"),
        ("algo.vf_coef=1", "Did you mean 'algo.value_weight'?"),
        ("learning_rate=0.1", "Did you mean 'optimizer.lr'?"),
        ("nothing.gamma=0.1", "Unknown key 'nothing.gamma'. Did you mean 'algo.gamma'?"),
        ("--config-path=conf", "Add your own files with --config-dir"),
        ("--trust", "goes with resume="),
        ("lr=0.1", "Did you mean 'optimizer.lr'?"),
        ("env=pong env.stiky_actions=0.1", "Did you mean 'env.sticky_actions'?"),
        ("netwrk=mlp", "Did you mean 'network'?"),
        ("env=pnog", "There is no env 'pnog'. Did you mean 'pong'?"),
        ("-m env=pong,breakout", "use env=atari env.game=pong,breakout"),
        ("-m seed=range(1000000)", "1,000,000 jobs, and the limit is 10,000"),
        ("env.num_envs=1e6", "over the limit of 100,000. Lower env.num_envs"),
        ("eval.episodes=1e9", "over the limit of 1,000,000"),
        ("-m seed=0,1 --check", "Leave out -m"),
        ("network=naturecnn", "Did you mean 'nature_cnn'?"),
        ("device=gpu", "device=gpu was asked for"),
        ("device=0", "There is no device '0'. Choices: auto, cpu, cuda, gpu, mps."),
        ("preset=null", "There is no preset 'null'"),
        ("preset=ppo_pnog", "Did you mean 'ppo_pong'?"),
        ("env=atari env.game=SpaceInvaders", "Did you mean 'space_invaders'?"),
        ("env=atari env.game=warlords", "no single-player Atari game"),
        ("env=gym env.id=CartPol-v1", "Did you mean 'CartPole-v1'?"),
        ("env=gym env.id=no_such_module:Env-v0", "no_such_module"),
        ("env=gym env.id=./maze.py:Maze-v0", "without .py"),
        ("env=pendulum env.kwargs.gravity=9", "Pendulum-v1 takes no argument 'gravity'"),
        ("env=pong env.kwargs.frame_skp=2", "Did you mean 'frame_skip'?"),
        ("env.wrappers=[gymnasium.wrappers.TimeLimt]", "env.wrappers.0._target_="),
        ("env.wrappers=[gymnasium.wrappers.TimeLimit]", "max_episode_steps is missing"),
        ("env.wrappers=[gymnasium.wrappers.ClipAction]", "ClipAction does not fit CartPole-v1"),
        ("env.log_info.cost=max", "should be 'sum', 'mean' or 'last'"),
        ("env._target_=builtins.object", "should give one gymnasium.Env"),
        ("init_from=nowhere", "init_from: nowhere does not exist"),
        ("env=gym", "Add env.id=VALUE"),
        ("algo.gamma=1.5", "algo.gamma=1.5: should be less than or equal to 1"),
        ("optimizer.lr=0", "optimizer.lr=0: should be greater than 0"),
        ("optimizer.eps=-1", "Invalid epsilon value: -1"),
        ("env.num_envs=true", "env.num_envs=True: should be a number"),
        ("train.total_steps=2.5", "train.total_steps=2.5: should be a valid integer"),
        ("train.torch_threads=0", "greater than or equal to 1 or 'auto'"),
        ("seed=-1", "seed=-1: should be greater than or equal to 0"),
        ("algo.value_loss=huber", "should be 'mse' or 'smooth_l1'"),
        ("algo.targets=monte_carlo", "algo.episodes_per_update"),
        ("env=pong env.crop_rows=[50,20]", "env.crop_rows=[50,20]"),
        ("env=pong env.actions=[NOOP,rihgt]", "'rihgt' is no action. Did you mean 'RIGHT'?"),
        ("env=pong env.frame_skip=[4,2]", "should be [fewest,most]"),
        ("env=pong env.erase_shades=[256]", "255"),
        ("algo.standardize_targets=true", "algo.targets=monte_carlo"),
        ("algo=reinforce algo.baseline=mean", "should be 'none', 'value' or"),
        (
            "algo=gradient_scaling algo.loss=squared_error env=gym env.id=Pendulum-v1",
            "continuous. Use algo.loss=cross_entropy.",
        ),
        ("diagnostics.groups=1", "diagnostics.groups=1: should be greater than or equal to 2"),
        ("diagnostics.gradient_noise=true env.num_envs=1", "Use env.num_envs=2 or more."),
        (
            "experiment=cartpole_gradient_scaling diagnostics.gradient_noise=true",
            "Use algo.episodes_per_update=2 or more.",
        ),
        ("experiment=pong_reinfroce", "Did you mean 'pong_reinforce'?"),
        ("experiment=pong_reinforce optimizer=sgd", "your choice lacks, add '~GROUP.KEY'"),
        ("experiment=episodic_ppo optimizer=sgd optimizer.lr=-1", "optimizer.lr=-1: should be"),
        ("env=pong env.actions=[]", "env.actions is empty"),
        ("algo._target_=nowhere.Algo", "algo._target_=nowhere.Algo cannot be imported"),
        ("device=cuda", "finds no such GPU"),
        ("network=nature_cnn", "of shape (4,). Use network=auto or network=mlp."),
        ("env=pong env.num_envs=1 network=nature_cnn env.frame_size=[20,20]", "too small"),
        ("pong", "Write KEY=VALUE"),
        ("seed=0,1", "Add -m"),
        ("hydra.run.dir=", "is empty"),
        ("-m search=ppo", "needs hydra/sweeper=optuna"),
        ("-m seed=interval(0,9) hydra/sweeper=optuna", "should list the seeds"),
        ("resume=", "takes one run folder"),
        ("resume=nowhere", "no such folder or file"),
        ("resume=.", ". is no run folder"),
        ("resum=runs/a", "Did you mean 'resume'?"),
        ("-m resume=a,b", "-m does not go with resume="),
        ("eval.every_steps=0", "eval.every_steps=0: should be greater than or equal to 1"),
    ],
)
def test_a_mistake_gets_a_short_message(arguments, expected, refusal):
    assert expected in refusal(*arguments.split())


def test_a_refusal_leaves_the_users_own_empty_folder(refusal, tmp_path):
    (tmp_path / "mine").mkdir()
    refusal("seed=-1", "hydra.run.dir=mine")
    assert (tmp_path / "mine").is_dir()


@pytest.mark.parametrize("folder", ["file", "file/run"])
def test_a_folder_that_cannot_be_written(folder, refusal, tmp_path):
    (tmp_path / "file").touch()
    assert "cannot be written" in refusal(f"hydra.run.dir={folder}")
