import re
from pathlib import Path

import pytest
import torch

from rlgrad.algos import (
    clipped_surrogate_loss,
    discounted_returns,
    generalized_advantages,
    reinforce_loss,
)
from rlgrad.functional.distributions import Categorical

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_its_file_or_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], path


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
