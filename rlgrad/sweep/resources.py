"""Each job's own process, and its share of the machine's cores and GPUs."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any, NamedTuple

import filelock
from tqdm import tqdm

from rlgrad.errors import TrainingError
from rlgrad.system import processes
from rlgrad.system.processes import Interrupted, interrupt, stops_handled
from rlgrad.system.text import warn


def in_own_process(work: Callable[[], Any]) -> Any:
    """Fork, and pass signals on to the child. Raises `TrainingError` if the child dies."""
    processes.preload_training()  # once, and not in every job
    context: Any = multiprocessing.get_context("fork")  # which the stubs for Windows lack
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(work, sender, os.getpid()))
    received = []

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        os.kill(child.pid, number)

    result = None
    child.start()
    try:
        sender.close()
        with stops_handled(pass_on), receiver, suppress(EOFError):
            result = receiver.recv()
    finally:
        child.kill()  # a thread that the job has left behind must not hold up the sweep
        child.join()
    if received:
        raise Interrupted(received[0])
    if isinstance(result, Interrupted):
        raise result
    if result is not None:
        return result
    if child.exitcode >= 0:
        raise TrainingError(f"Its process died with exit code {child.exitcode}.")
    name = signal.Signals(-child.exitcode).name
    hint = ", perhaps for lack of memory" if name == "SIGKILL" else ""
    raise TrainingError(f"Its process died with signal {name}{hint}.")


def _serve(work: Callable[[], Any], sender: Any, parent: int) -> None:
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which the kill would leak
    processes.end_with(parent)  # or it would keep the sweep's next start out
    try:
        with stops_handled(interrupt):
            result = work()
    except Interrupted as stop:
        result = stop
    sys.stdout.flush()
    sender.send(result)


class Share(NamedTuple):
    jobs: int  # that run at once
    cores: int  # for each job
    locks: Path  # a folder in which each running job holds one of `jobs` locks
    parent: int  # the process that started the sweep

    @property
    def stop_file(self) -> Path:
        """No signal reaches a worker's job, so it saves and stops once this file exists."""
        return self.locks / "stop"

    @property
    def in_worker(self) -> bool:
        """False in the sweep's own process, where joblib runs its jobs if one runs at a time."""
        return os.getpid() != self.parent

    def ask_to_save(self) -> None:
        self.stop_file.touch()
        os.write(2, b"Saving the jobs that are running. To stop at once, press Ctrl-C again.\n")

    @contextmanager
    def taken(self) -> Iterator[None]:
        with processes.cores_limited(self.cores), ExitStack() as stack:
            if self.in_worker:
                is_over = threading.Event()
                threading.Thread(target=self._await_stop, args=[is_over], daemon=True).start()
                stack.callback(is_over.set)
                # Several jobs' progress bars would overwrite each other.
                stack.enter_context(redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
            self._take_a_gpu(stack)
            yield

    def _await_stop(self, is_over: threading.Event) -> None:
        while not is_over.wait(0.5):
            if self.stop_file.exists():
                signal.raise_signal(signal.SIGTERM)
                return

    def _take_a_gpu(self, stack: ExitStack) -> None:
        import torch

        gpus = torch.cuda.device_count()
        if gpus < 2:
            return
        for index in range(self.jobs):
            with suppress(filelock.Timeout):
                stack.enter_context(filelock.FileLock(self.locks / str(index), timeout=0))
                torch.cuda.set_device(index % gpus)
                return


def share_out(n_jobs: int | None, configs: Sequence[Any], locks: Path) -> Share:
    """Limit joblib's `n_jobs`, so that the jobs' threads together never exceed the cores."""
    cores = processes.allocated_cores()
    n_jobs = n_jobs or 1
    counts = [n for config in configs for n in (config.train.torch_threads, config.env.processes)]
    need = max([1, *(count for count in counts if isinstance(count, int))])
    wanted = min(len(configs), n_jobs if n_jobs > 0 else cores + 1 + n_jobs)
    jobs = max(1, min(wanted, cores // need))
    if n_jobs > 0 and jobs < wanted:
        warn(f"hydra.launcher.n_jobs={n_jobs} is more than {cores} cores can serve. Using {jobs}.")
    return Share(jobs, cores // jobs, locks, os.getpid())


def become_worker(parent: int) -> None:
    """Ctrl-C reaches every process. An idle worker that died of it would end the busy ones."""
    # joblib starts its workers from threads that may end sooner than they do.
    processes.end_with(parent, even_if_stuck=False)
    processes.ignore_stops()
