# Proximal policy optimization: several clipped passes over each rollout.
_target_: rlgrad.algos.PPO
horizon: 128                # steps from each environment for one update, or by_budget
episodes_per_update: null   # if set, collect this many whole episodes instead of a horizon
epochs: 4                   # passes over each rollout
minibatch_size: 256         # null: the whole rollout at once; auto: by the number of environments
gamma: 0.99                 # the discount
targets: gae                # or monte_carlo, which needs whole episodes
gae_lambda: 0.95            # lower: advantages trust the critic more, and are less noisy
standardize_targets: false  # Monte Carlo ones only
standardize_advantages: true  # to a mean of 0 and a deviation of 1
refresh_advantages: never   # for each epoch; lagged: from the last epoch's values; exact: one more pass
clip: 0.2                   # how far an action's probability ratio may leave 1
clip_schedule: constant     # or linear: falls to zero at the end of the budget
kl_weight: 0.0              # of a penalty that holds back small advantages more than large ones
value_loss: mse             # or smooth_l1
value_weight: 0.5           # of the critic's loss
entropy_weight: 0.01        # of a bonus that keeps the policy exploring
entropy_schedule: constant  # linear: falls to zero at the end of the budget;
                            # score: or sooner, as the score nears env.target_score
max_kl: null                # if set, an update stops once a minibatch's KL exceeds it
