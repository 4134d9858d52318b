from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins import base_plugin
from tensorboard.plugins.hparams import api_pb2, backend_context, get_experiment
from tensorboard.plugins.hparams import list_session_groups as sessions

from rlgrad import make_config, train
from rlgrad.config.keys import flatten
from tests.helpers import checkpoint

SHARED_TAGS = {
    *("episode/return", "episode/length", "episode/running_return", "eval/mean", "eval/std"),
    *("loss/total", "loss/policy", "train/entropy", "train/gradient_norm", "train/learning_rate"),
    *("time/seconds", "time/steps_per_second"),
}


def hparams_table(folder):
    """The columns and rows that TensorBoard's server hands to its HParams tab."""
    events = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(str(folder)).Reload()
    provider = data_provider.MultiplexerDataProvider(events, str(folder))
    context = backend_context.Context(base_plugin.TBContext(data_provider=provider))
    request = api_pb2.GetExperimentRequest()
    experiment = get_experiment.Handler(RequestContext(), context, "", request).run()
    request = api_pb2.ListSessionGroupsRequest(
        allowed_statuses=api_pb2.Status.values(), slice_size=9
    )
    return experiment, sessions.Handler(RequestContext(), context, "", request).run().session_groups


def test_the_hparams_tab_has_every_setting_and_metric_of_every_algorithm(tmp_path):
    algos = ("gradient_scaling", "ppo", "reinforce")
    for algo in algos:
        config = make_config(f"algo={algo}", "train.total_steps=1000", "eval.episodes=1")
        train(config, tmp_path / algo)
    experiment, runs = hparams_table(tmp_path)
    assert [run.name for run in runs] == [f"{algo} in {tmp_path.name}" for algo in algos]
    for algo, run in zip(algos, runs, strict=True):
        keys = flatten(checkpoint(tmp_path / algo)["config"])
        assert set(run.hparams) == {key.removesuffix("._target_") for key in keys}
        assert {value.name.tag for value in run.metric_values} >= SHARED_TAGS
    assert {column.name for column in experiment.hparam_infos} == {
        k for r in runs for k in r.hparams
    }
    assert runs[1].hparams["algo"].string_value == "PPO"
    assert runs[1].hparams["algo.clip"].number_value == 0.2
