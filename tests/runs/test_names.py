import re

from hypothesis import given
from hypothesis import strategies as st

from rlgrad.runs.reading import folder_name

TEXTS = st.text("a./\\ é:", max_size=4) | st.text("ab", max_size=2).map(("x" * 300).__add__)


def test_a_safe_name_stays_as_it_is():
    assert folder_name("algo=ppo,optimizer.lr=1e-05") == "algo=ppo,optimizer.lr=1e-05"


@given(st.lists(TEXTS, unique=True))
def test_any_texts_get_valid_names_of_their_own(texts):
    names = set(map(folder_name, texts))
    assert len(names) == len(texts)
    assert all(re.fullmatch(r"(?!\.)[\w=,.+~-]{1,140}(?<!\.)", name, re.ASCII) for name in names)
