"""From training to a plot. Editors and Jupytext take each `# %%` for a notebook's cell.

Run: pip install pandas && python examples/notebook.py [SEED ...]
"""

# %%
import sys
import time

import matplotlib.pyplot as plt
import pandas as pd

import rlgrad

folder = f"runs/notebook_{time.strftime('%F_%H-%M-%S')}"
seeds = [int(word) for word in sys.argv[1:] if word.isdigit()] or range(5)

# %% Train with two learning rates.
for seed in seeds:
    for rate in (1e-4, 3e-3):
        settings = {"env": "cartpole", "seed": seed, "optimizer.lr": rate, "log.quiet": True}
        config = rlgrad.make_config(settings, "train.total_steps=10k")
        summary = rlgrad.train(config, f"{folder}/{rate}_{seed}")
        print(f"seed {seed}, {rate}: {summary['eval']['mean']:.2f}")

# %% Plot the mean score in each stretch of 1,000 steps.
table = pd.DataFrame(rlgrad.read_metrics(folder))
table["step"] = table["step"].round(-3)
table.pivot_table("episode/return", index="step", columns="optimizer.lr").plot(ylabel="Score")
plt.savefig(f"{folder}/curves.png")
print(f"The plot is in {folder}/curves.png")

# %% Let the last agent play an episode.
agent = rlgrad.load_agent(f"{folder}/{rate}_{seed}")
env, score, is_over = agent.make_env(), 0, False
obs, info = env.reset(seed=0)
while not is_over:
    obs, reward, terminated, truncated, info = env.step(agent.act(obs, info))
    score, is_over = score + reward, terminated or truncated
print(f"The last agent scored {score:.0f}")
