# A supervised loss on the agent's own actions, with each step's gradient scaled by a signal.
_target_: rlgrad.algos.GradientScaling
episodes_per_update: 8  # null: play `horizon` steps, and carry unfinished returns over
horizon: 128            # steps from each environment, if episodes_per_update is null
loss: cross_entropy     # or squared_error, for discrete actions
signal: return          # the discounted reward-to-go; reward: that of the step alone;
                        # or advantage: the return less a learned estimate of it
value_weight: 0.5       # of that estimate's loss
gamma: 0.99             # the discount
standardize: true       # the signal, over the batch
reduction: mean         # over steps; or sum: within each trajectory, with a mean over them
entropy_weight: 0.0     # of a bonus that keeps the policy exploring
entropy_schedule: constant  # linear: falls to zero at the end of the budget;
                            # score: or sooner, as the score nears env.target_score
