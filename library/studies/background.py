"""Runs work in other threads. JAX compiles, loads and runs a program without Python's lock."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from covey.core.errors import ModelError, NotCompilable, SimulationError
from covey.modeling.diagram import Diagram
from covey.simulation import simulate
from covey.studies.sweeps import cores


@contextlib.contextmanager
def in_background(threads: int = 1, patient: bool = True) -> Iterator[Callable[..., None]]:
    """Gives a function that queues a call. Leaving `with` waits for all calls, and raises their errors.

    After an error or Ctrl-C, the calls that have not begun are dropped. The others are waited for if
    `patient` is true.
    """
    pool, calls = ThreadPoolExecutor(threads), list[Future[Any]]()
    try:
        yield lambda function, *arguments: calls.append(pool.submit(function, *arguments))
        for call in calls:
            call.result()
    finally:
        pool.shutdown(wait=patient, cancel_futures=True)


@contextlib.contextmanager
def compiling(loops: Mapping[Any, Diagram], dt: float = 0.01, **options: Any) -> Iterator[None]:
    """Compile these diagrams side by side, for later runs with these options of `simulate` or `sweep`.

    What is wrong with one of them is raised at the end, under its name.
    """
    shaping = {name: options[name] for name in options.keys() & {"params", "record", "signals", "solver"}}

    def one_step(name: Any) -> None:
        with naming(name), contextlib.suppress(NotCompilable, SimulationError):  # the real run reports them
            simulate(loops[name], dt, dt, engine="compiled", **shaping)

    with in_background(cores(), patient=False) as later:
        for name in loops if options.get("engine") != "bdsim" else ():
            later(one_step, name)
        yield


@contextlib.contextmanager
def naming(name: Any) -> Iterator[None]:
    """Prefixes a ModelError with the name of the diagram that it is about."""
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from error
