"""Files of recordings, as people and spreadsheets write them."""

import numpy as np
import pytest
from gymnasium.spaces import Box

from rlgrad import InputError
from rlgrad.envs.spaces import action_parts, observation_parts
from rlgrad.rollout.recordings import read_recordings

OBS = np.array([[0.5, -1], [0.25, 1], [0, 0]])
ACTIONS = np.array([[1], [-0.5], [0]])
CLEAN = "episode,obs.0,obs.1,action.0\n0,0.5,-1,1\n0,0.25,1,-0.5\n1,0,0,0\n"


def read(file, observed=None):
    observed = observed or Box(-1, 1, (2,))
    return read_recordings(str(file), observation_parts(observed), action_parts(Box(-1, 1, (1,))))


@pytest.fixture
def write(tmp_path):
    def write(text=None, **arrays):
        file = tmp_path / ("play.npz" if text is None else "play.csv")
        if text is None:
            np.savez_compressed(file, **{"observations": OBS, "actions": ACTIONS} | arrays)
        else:
            file.write_text(text, encoding="utf-8")
        return file

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.upper(),
        CLEAN.replace("\n", "\n   \n"),
        CLEAN.replace(",", " ; "),
        f"Played by hand, on Monday\n\n{CLEAN}",
        CLEAN.replace("1,0,0,0", f"{CLEAN.splitlines()[0]}\n1,0,0,0"),
    ],
    ids=["clean", "capitals", "lines of spaces", "padded", "a title", "joined"],
)
def test_a_csv_is_read_in_any_usual_form(text, write):
    obs, actions, is_last = read(write(text))
    assert (obs[0].tolist(), actions[0].tolist()) == (OBS.tolist(), ACTIONS.tolist())
    assert is_last.tolist() == [False, True, True]


def test_an_array_that_is_not_needed_may_hold_anything(write):
    assert read(write(infos=np.array([{}, {}, {}]))).actions[0].tolist() == ACTIONS.tolist()


def test_actions_in_other_units_are_refused_with_both_ranges(write):
    with pytest.raises(InputError, match=r"play\.npz .* from -20 to 40, .* bounds of -1 to 1"):
        read(write(actions=40 * ACTIONS))
    assert read(write(actions=1.0004 * ACTIONS))  # which was only rounded


def test_observations_in_other_units_get_a_warning(write, capsys):
    read(write(observations=1.5 * OBS))
    assert capsys.readouterr().err == ""
    read(write(observations=40 * OBS))
    assert "from 0 to 20, outside the environment's bounds of -1 to 1" in capsys.readouterr().err


def test_pixels_must_be_bytes(write):
    with pytest.raises(InputError, match=r"observations\.0 is 0\.5 in row 1"):
        read(write(observations=abs(OBS)), Box(0, 255, (2,), np.uint8))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n" + CLEAN.replace("0.25", "n/a"), r"line 4 has 'n/a' in the column obs\.0"),
        (CLEAN.replace(",-0.5", ""), r"line 3 has '' in the column action\.0"),
        (CLEAN.replace("0.25", "inf"), r"obs\.0 is inf in line 3"),
        (CLEAN.replace("episode", "obs.1"), r"2 columns named obs\.1"),
        ("", r"it lacks obs\.0, obs\.1"),
    ],
)
def test_a_bad_cell_is_named_by_its_line_and_column(text, message, write):
    with pytest.raises(InputError, match=message):
        read(write(text))


def test_no_damage_to_an_npz_ends_in_a_traceback_or_a_misreading(write):
    file = write()
    whole = file.read_bytes()
    cut = [whole[:length] for length in range(0, len(whole), 7)]
    flipped = [whole[:i] + bytes([whole[i] ^ 0x55]) + whole[i + 1 :] for i in range(len(whole))]
    refused = 0
    for content in cut + flipped:
        file.write_bytes(content)
        try:
            assert read(file).obs[0].tolist() == OBS.tolist()
        except InputError:
            refused += 1
    assert refused > len(whole) / 2
