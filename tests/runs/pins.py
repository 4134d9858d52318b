"""What a loaded agent does in a few steps, in a form that every release can compute."""

import numpy as np

from rlgrad import load_agent


def policy_outputs(sample, checkpoint):
    """For each step: the log-probabilities, or the greedy action and the log deviation."""
    agent, policies, outputs = load_agent(sample, checkpoint=checkpoint, trust=True), [], []
    agent._trained.agent.policy_head.register_forward_hook(lambda *call: policies.append(call[2]))
    env = agent.make_env()
    obs, info = env.reset(seed=0)
    if hasattr(env, "game"):  # a position that no random opponent has a part in
        env.game.reset()
        for move in (4, 0, 8):
            env.game.step(move)
        obs = env.game.last()[0]
    for _ in range(2):
        if hasattr(env, "possible_agents"):
            action = {name: agent.act(obs[name], greedy=True) for name in env.agents}
        else:
            action = agent.act(obs, info, greedy=True)
        if hasattr(policy := policies[-1], "log_probs"):
            outputs.append(policy.log_probs.clamp(min=-99).flatten().tolist())
        else:
            outputs.append([*np.ravel(action).tolist(), *policy.log_std.flatten().tolist()])
        if hasattr(env, "game"):
            break
        obs, *_, info = env.step(action)
    return outputs
