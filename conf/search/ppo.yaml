# @package hydra.sweeper.params
optimizer.lr: tag(log, interval(1e-4, 5e-3))
algo.gamma: choice(0.95, 0.98, 0.99, 0.995)
algo.gae_lambda: interval(0.8, 1.0)
algo.clip: interval(0.1, 0.3)
algo.epochs: range(2, 10)
algo.entropy_weight: tag(log, interval(1e-4, 5e-2))
