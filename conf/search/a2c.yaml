# @package hydra.sweeper.params
optimizer.lr: tag(log, interval(1e-4, 1e-2))
algo.gamma: choice(0.95, 0.98, 0.99, 0.995)
algo.entropy_weight: tag(log, interval(1e-4, 5e-2))
