# Advantage actor-critic: one gradient step on each short rollout, with a learned value.
_target_: rlgrad.algos.A2C
horizon: 5                     # steps from each environment for one update
gamma: 0.99                    # the discount
gae_lambda: 1.0                # 1 gives the paper's n-step returns
standardize_advantages: false  # to a mean of 0 and a deviation of 1
value_weight: 0.5              # of the critic's loss
entropy_weight: 0.01           # of a bonus that keeps the policy exploring
entropy_schedule: constant     # linear: falls to zero at the end of the budget;
                               # score: or sooner, as the score nears env.target_score
