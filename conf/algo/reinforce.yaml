# REINFORCE: one gradient step that weights each action by the return it led to.
_target_: rlgrad.algos.Reinforce
episodes_per_update: 8  # null: play `horizon` steps, and carry unfinished returns over
horizon: 128            # steps from each environment, if episodes_per_update is null
gamma: 0.99             # the discount
returns: reward_to_go   # or trajectory: every step gets the whole trajectory's return
baseline: none          # value: subtract a learned estimate of the return;
                        # leave_one_out: the mean of other episodes from the same start
group_size: 4           # the episodes from one start; episodes_per_update=null plays four groups
standardize: true       # the weights, over the batch, after the baseline; group: within each
reduction: mean         # over steps; or sum: within each trajectory, with a mean over them
value_weight: 0.5       # of the critic's loss
entropy_weight: 0.0     # of a bonus that keeps the policy exploring
entropy_schedule: constant  # linear: falls to zero at the end of the budget;
                            # score: or sooner, as the score nears env.target_score
