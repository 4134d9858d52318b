"""A value from the environment is stored and shown only as its reference."""

import io
import json
import logging
import os
import pickle
import re
import shlex
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path
from urllib.parse import quote, urlencode

import gymnasium as gym
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlgrad import InputError, load_agent, make_config, train
from rlgrad.cli import eval as evaluate
from rlgrad.cli import export, report
from rlgrad.cli.train import main
from rlgrad.config.components import nested_targets
from rlgrad.config.keys import differences, flatten, for_evaluation
from rlgrad.config.parsing import parse_config
from rlgrad.config.references import with_digests
from rlgrad.config.scalars import parse_value
from rlgrad.frontend.arguments import parse
from rlgrad.system.redaction import Secrets, hiding, redacted

MARKER = "marker7Qx93kLmZ"
TOKEN = "${oc.env:SIM_TOKEN}"
SHORT = ("train.total_steps=32", "env.num_envs=2", "eval.episodes=2")
SIMULATOR = ("env=gym", f"env._target_={__name__}.simulator", f"env.kwargs.token={TOKEN}")


def simulator(token: str, fails=False, render_mode=None):
    if fails or token not in map(os.getenv, ("SIM_TOKEN", "OTHER")):
        raise PermissionError(f"the server refuses {token!r}")
    return gym.make("CartPole-v1")


def signed(env, token: str):
    return env


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setenv("SIM_TOKEN", MARKER)
    monkeypatch.setenv("COUNT", "7331")


def stored(config):
    return json.loads(config.model_dump_json())


@pytest.mark.parametrize(
    ("overrides", "key", "value"),
    [
        (f"env.kwargs.a={TOKEN}", "env.kwargs", {"a": MARKER}),
        (f"env.kwargs.a='x@{TOKEN}/y'", "env.kwargs", {"a": f"x@{MARKER}/y"}),
        (f"env.kwargs.a=[1,{{b:{TOKEN}}}]", "env.kwargs", {"a": [1, {"b": MARKER}]}),
        (f"init_from={TOKEN} eval.opponent=${{init_from}}", "eval.opponent", MARKER),
        (f"eval.env.kwargs.a={TOKEN}", "eval.env.kwargs", {"a": MARKER}),
        ("env.kwargs.a='${oc.env:UNSET,${oc.env:COUNT}}'", "env.kwargs", {"a": "7331"}),
        ("env.kwargs.a='${oc.decode:${oc.env:COUNT}}'", "env.kwargs", {"a": 7331}),
        ("train.total_steps=${oc.env:COUNT}k", "train.total_steps", 7_331_000),
        ("algo.horizon=${oc.env:COUNT}", "algo.horizon", 7331),
        ("network.hidden=[8,${oc.env:COUNT}]", "network.hidden", [8, 7331]),
        (
            f"env.wrappers=[{{_target_:{__name__}.signed,token:{TOKEN}}}]",
            "env.wrappers",
            [{"_target_": f"{__name__}.signed", "token": MARKER}],
        ),
        (
            f"train.callbacks=[{{_target_:my.callback,token:{TOKEN}}}]",
            "train.callbacks",
            [{"_target_": "my.callback", "token": MARKER}],
        ),
    ],
)
def test_the_code_gets_the_value_and_every_dump_the_reference(overrides, key, value):
    config = make_config(*overrides.split())
    again = parse_config(stored(config))
    assert again == config
    assert flatten(again, resolved=True)[key] == value
    assert "${oc.env:" in str(flatten(config)[key])
    sections = [section for _, section in for_evaluation(config) if hasattr(section, "changed")]
    dumps = [section.model_dump() for section in (config, *sections, *config.env.wrappers)]
    assert not re.search(rf"{MARKER}|\b7331", f"{dumps} {config!r} {flatten(config)}")


@settings(max_examples=15)
@given(st.text("ab1 ,:'\"\\${}[é\n", min_size=1))
def test_any_value_arrives_as_it_is(value):
    os.environ["SIM_TOKEN"] = value  # which the fixture restores
    config = parse_config(stored(make_config(f"env.kwargs.a=x{TOKEN}")))
    assert config.env.kwargs == {"a": f"x{value}"}


def test_a_file_may_hold_a_reference_as_typed_or_as_stored(tmp_path):
    expected = make_config(f"env.kwargs.a={TOKEN}")
    (tmp_path / "experiment").mkdir()
    for reference in (TOKEN, stored(expected)["env"]["kwargs"]["a"]):
        (tmp_path / "experiment" / "mine.yaml").write_text(f"env:\n  kwargs:\n    a: {reference}")
        assert make_config("experiment=mine", config_dir=tmp_path) == expected
        assert make_config(f"env.kwargs.a={reference}") == expected


def test_a_stored_config_resolves_nothing_but_its_references(monkeypatch):
    values = stored(make_config())
    literal = {"a": TOKEN, "b": "${seed}", "c": "${oc.decode:3}", "d": "${now:%Y}"}
    values["env"]["kwargs"] = literal
    assert parse_config(values).env.kwargs == literal

    monkeypatch.setenv("CODE", "{_target_: os.system}")
    values["env"]["kwargs"] = {"a": with_digests("${oc.decode:${oc.env:CODE}}")}
    parsed = parse_config(values, components=())
    assert list(nested_targets(parsed.env.arguments)) == ["os.system"]


def test_a_changed_key_loses_its_reference():
    config = make_config("train.total_steps=${oc.env:COUNT}", "train.stop_window=${oc.env:COUNT}")
    dump = config.train.changed(total_steps=5).model_dump()
    assert (dump["total_steps"], dump["stop_window"]) == (5, with_digests("${oc.env:COUNT}"))


def test_runs_that_differ_in_a_value_are_told_apart(monkeypatch):
    first = stored(make_config(*SIMULATOR))
    assert differences(parse_config(first, ()), make_config(*SIMULATOR)) == {}
    monkeypatch.setenv("SIM_TOKEN", "another")
    assert list(differences(parse_config(first, ()), make_config(*SIMULATOR))) == ["env.kwargs"]


def test_a_number_that_a_run_must_keep_cannot_change_unseen(monkeypatch):
    values = stored(make_config("algo.horizon=${oc.env:COUNT}"))
    monkeypatch.setenv("COUNT", "8")
    with pytest.raises(InputError, match=r"algo\.horizon refers to COUNT, which had another value"):
        parse_config(values)


def test_seeds_from_the_environment_form_one_group(call, tmp_path, monkeypatch):
    for seed in "12":
        monkeypatch.setenv("TASK", seed)
        train(make_config("seed=${oc.env:TASK}", *SHORT), tmp_path / seed)
    monkeypatch.delenv("TASK")
    assert call(tmp_path / "2", main=evaluate.main)[1].count("seed 3") == 1
    output = call(tmp_path, "--json", "--no-tensorboard", main=report.main)[1]
    assert re.findall(r'"seeds":\[.*?\]', "".join(output.split())) == ['"seeds":[1,2]']


def test_a_missing_variable_stops_only_what_needs_it(call, tmp_path, monkeypatch):
    train(make_config(*SIMULATOR, *SHORT, "optimizer.lr=${oc.env:COUNT}e-7"), tmp_path)
    monkeypatch.delenv("SIM_TOKEN")
    monkeypatch.delenv("COUNT")
    agent = load_agent(tmp_path, trust=True)
    assert agent.act([0, 0, 0, 0]) in (0, 1)
    with pytest.raises(InputError, match="needs the environment variable SIM_TOKEN"):
        agent.make_env()
    code, _, message = call(tmp_path, "--trust", main=evaluate.main)
    assert (code, "needs the environment variable SIM_TOKEN" in message) == (2, True)

    monkeypatch.setenv("OTHER", "a-second-token")
    code = call(tmp_path, "--trust", "env.kwargs.token=${oc.env:OTHER}", main=evaluate.main)[0]
    assert code == 0


def test_a_short_value_is_hidden_without_garbling_other_text(monkeypatch):
    monkeypatch.setenv("COUNT", "2")
    with pytest.raises(InputError, match=re.escape("algo.gamma=${oc.env:COUNT}: should be less")):
        make_config("algo.gamma=${oc.env:COUNT}")
    unrelated = "Step 2 of 2,048 scored 1.2. Use env.num_envs=2 or algo.gamma=2.5."
    secrets = make_config("algo.epochs=${oc.env:COUNT}", "env.num_envs=4").secrets
    assert secrets.redact(unrelated) == unrelated
    assert secrets.redact("KeyError: '2'") == "KeyError: '${oc.env:COUNT}'"


def test_a_traceback_shows_the_reference(tmp_path):
    command = [sys.executable, "-m", "rlgrad", *SIMULATOR, "env.kwargs.fails=true"]
    root = Path(__file__).parents[2]
    result = subprocess.run(
        [*command, f"hydra.run.dir={tmp_path}"], cwd=root, capture_output=True, text=True
    )
    assert f"PermissionError: the server refuses '{TOKEN}'" in result.stderr
    assert MARKER not in result.stderr + result.stdout


class Remote(gym.Wrapper):
    """It names its token wherever a careless client would."""

    def __init__(self, token: str):
        super().__init__(gym.make("CartPole-v1"))
        assert token == os.environ["SIM_TOKEN"]
        self.token = token

    def reset(self, **arguments):
        warnings.warn(f"slow reply for {self.token}", stacklevel=1)
        logging.warning("GET /?token=%s", quote(self.token))
        print("logged in:", {"token": self.token}, file=sys.stderr)
        return self.env.reset(**arguments)

    def close(self):
        raise OSError(f"logout of {self.token!r} failed")


def test_a_token_of_any_characters_works_and_no_process_prints_it(tmp_path, monkeypatch):
    monkeypatch.setenv("SIM_TOKEN", f'{MARKER}==!#&;~^([£ \'"\\{{"a": [1,2]}}${{seed}}{MARKER}')
    command = [
        sys.executable,
        "-m",
        "rlgrad",
        *SIMULATOR,
        f"env._target_={__name__}.Remote",
        *SHORT,
    ]
    result = subprocess.run(
        [*command, "env.processes=2", f"hydra.run.dir={tmp_path}"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0
    assert result.stderr.count(f"slow reply for {TOKEN}") >= 2  # from the worker too
    assert MARKER not in result.stderr + result.stdout


@given(st.text("ab1 ,:'\"\\${}[é£\n\t%/+\U0001f511"))
def test_no_usual_spelling_of_a_value_gets_through(middle):
    value = f"{MARKER}{middle}{MARKER}"
    secrets = Secrets()
    secrets.add(value, TOKEN)
    spellings = [
        value,
        repr(f'say "it\'s {value}"'),
        repr(OSError(f"no {value!r}")),
        repr(value.encode()),
        json.dumps({"token": value}),
        urlencode({"token": value}),
        shlex.join(["login", value]),
    ]
    for spelling in spellings:
        assert MARKER not in secrets.redact(spelling)
        assert secrets.redact(secrets.redact(spelling)) == secrets.redact(spelling)


def test_secrets_are_hidden_only_inside_an_entry_point(capsys):
    streams = (sys.stdout, sys.stderr)
    with hiding():
        make_config(f"env.kwargs.a={TOKEN}")
        print(MARKER)
    config = make_config(f"env.kwargs.a={TOKEN}")
    assert ((sys.stdout, sys.stderr), redacted(MARKER)) == (streams, MARKER)
    with hiding(pickle.loads(pickle.dumps(config.env.secrets))):
        print(MARKER)
    assert capsys.readouterr().out.split() == [TOKEN, TOKEN]


@pytest.mark.parametrize(
    "text",
    [
        "7",
        "-1_000",
        "1e-3",
        "1e3",
        "007",
        "True",
        "null",
        "a b",
        "'3'",
        "[1,no,[2.5,'4']]",
        "{a:1,b:{c:x}}",
        "{url:http://a:1/b}",
    ],
)
def test_a_decoded_variable_is_read_as_hydra_reads_it(text):
    expected = parse(f"key={text}").value() if text != "007" else 7
    assert repr(parse_value(text)) == repr(expected)


def contents(content):
    yield content
    if zipfile.is_zipfile(io.BytesIO(content)):
        archive = zipfile.ZipFile(io.BytesIO(content))
        yield from map(archive.read, archive.namelist())


@pytest.mark.slow
def test_a_marker_appears_in_no_byte_that_is_written_or_printed(tmp_path, monkeypatch, capfd):
    local_only = {
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        **{f"WANDB_{name}_DIR": str(tmp_path / name) for name in ("CACHE", "CONFIG", "DATA")},
        "HYDRA_FULL_ERROR": "0",
    }
    for name, value in local_only.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)

    def run(command, *arguments):
        monkeypatch.setattr(sys, "argv", ["-", *arguments])
        command()

    wrapper = f"env.wrappers=[{{_target_:{__name__}.signed,token:key-{TOKEN}}}]"
    given = (*SIMULATOR, *SHORT, wrapper, f"eval.env.reset_options={{key:{TOKEN}}}")
    run(main, *given, "--explain")
    run(main, *given, "--check")
    run(main, *given, "log.to=[csv,mlflow,wandb]", "hydra.run.dir=runs/one")
    with pytest.raises(SystemExit):
        run(main, "-m", *given, "env.kwargs.fails=false,true", "hydra.sweep.dir=runs/sweep")
    monkeypatch.setenv("SIM_TOKEN", f"{MARKER}-rotated")
    run(main, "resume=runs/one", "train.total_steps=64")
    run(evaluate.main, "runs/one", "--trust", "--trace", "trace.csv")
    run(export.main, "runs/one", "--trust", "--onnx", "agent.onnx")
    run(report.main, "runs", "--html", "report.html", "--csv", "report.csv", "--json")

    printed = "".join(capfd.readouterr())
    assert (TOKEN in printed, MARKER in printed) == (True, False)
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    holders = {path.suffix for path, content in files.items() if TOKEN.encode() in content}
    assert holders >= {".yaml", ".pt", ".onnx", ".db", ".wandb"}
    leaks = [
        path for path in files if any(MARKER.encode() in part for part in contents(files[path]))
    ]
    assert leaks == []
