"""Going on with a search that an Optuna storage remembers."""

from contextlib import suppress
from typing import Any

from rlgrad.sweep.arguments import SweepRequest
from rlgrad.system.text import say


def continue_study(request: SweepRequest, sweeper: Any) -> None:
    """Hydra's plug-in would add `n_trials` more, and its seeded sampler would repeat the first."""
    if not (sweeper.get("storage") and sweeper.get("study_name")):
        return
    import optuna  # here, since it is an extra

    with suppress(KeyError):  # there is no such study yet
        study = optuna.load_study(study_name=sweeper.study_name, storage=sweeper.storage)
        states, trials = optuna.trial.TrialState, study.trials
        for trial in (trial for trial in trials if trial.state == states.RUNNING):
            study.tell(trial.number, state=states.FAIL)
            study.enqueue_trial(trial.params)  # it gets its number and its folder again
        request.finished_trials = done = sum(trial.state == states.COMPLETE for trial in trials)
        say(f"The storage holds {done} finished trials of {sweeper.n_trials}.")
        sweeper.n_trials = max(0, sweeper.n_trials - done)
        if sweeper.sampler.get("seed") is not None:
            sweeper.sampler.seed += len(trials)
