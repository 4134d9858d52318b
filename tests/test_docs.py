import re
import sys
from pathlib import Path

import pytest
import torch

import rlgrad
from rlgrad.algos import (
    clipped_surrogate_loss,
    discounted_returns,
    generalized_advantages,
    reinforce_loss,
)
from rlgrad.functional.distributions import Categorical
from tests.helpers import open_trainer

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_its_file_heading_or_line(page):
    """A link to a line has some of that line's text as its title."""
    links = re.findall(r'\]\((?!http)([^ )#]*)(?:#([^ )]+))?(?: "([^"]+)")?\)', page.read_text())
    for path, anchor, title in links:
        target = page.parent / path if path else page
        assert target.exists(), path
        if title:
            lines = enumerate(target.read_text().splitlines(), start=1)
            assert anchor in [f"L{number}" for number, line in lines if title in line], title
        elif anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], path


def test_the_design_lists_the_files_that_one_update_enters():
    section = (ROOT / "docs" / "design.md").read_text().split("## ")[1]
    listed = set(re.findall(r"\(\.\./rlgrad/(.+?)\)", section))
    entered, package = set(), Path(rlgrad.__file__).parent
    with open_trainer(rlgrad.make_config("algo=ppo", "env=cartpole")) as trainer:
        sys.setprofile(lambda frame, *_: entered.add(Path(frame.f_code.co_filename)))
        try:
            trainer.advance()
        finally:
            sys.setprofile(None)
    ours = [path for path in entered if path.is_relative_to(package)]
    assert {path.relative_to(package).as_posix() for path in ours} == listed


def test_the_three_steps_have_the_gradients_that_the_manual_shows():
    rewards, values = torch.full((3, 1), 0.1), torch.tensor([[0.5], [0.4], [0.2]])
    ends = torch.tensor([[False], [False], [True]])
    never = torch.zeros_like(ends)
    gae = generalized_advantages(rewards, values, values.roll(-1), ends, never, 0.98, 0.95)[:, 0]
    returns = discounted_returns(rewards, ends, 0.98)[:, 0]
    logits = torch.tensor([[0.6, 0.4]] * 3).log().requires_grad_()
    policy, actions = Categorical(logits), torch.zeros(3, dtype=int)
    losses = [
        3 * clipped_surrogate_loss(policy.log_prob(actions).exp() / 0.6, gae, 0.2),
        reinforce_loss(policy.log_prob(actions), returns),
        -policy.with_scaled_gradient(returns).log_prob(actions).sum(),
    ]
    ppo, *others = (torch.autograd.grad(x, logits, retain_graph=True)[0][:, 0] for x in losses)
    page = (ROOT / "docs" / "update.md").read_text()
    for t, row in enumerate(zip(gae, ppo, returns, *others, strict=True)):
        assert f"| {t} | {' | '.join(f'{x:.3f}' for x in row)} |" in page
