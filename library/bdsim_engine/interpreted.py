"""bdsim's own engine, sampled on the same grid as the compiled one."""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import bdsim
import numpy as np
from bdsim.exceptions import BlockRuntimeError, IntegrationFailureError

from covey.bdsim_engine.adapter import SIMULTANEOUS
from covey.bdsim_engine.patching import TemporaryPatch
from covey.bdsim_engine.recorder import Finished, Recorder
from covey.bdsim_engine.runtime import quiet_runtime
from covey.core.errors import ModelError, unknown
from covey.engine.outcome import Failure, Outcome
from covey.engine.settings import Settings
from covey.hierarchy.elaboration import Elaboration
from covey.model.netlist import Netlist
from covey.model.nodes import Source

METHODS = ("RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA")
ATOL = 1e-9  # SciPy's solvers cannot do without one
IMPLICIT_STATES = 200  # a Jacobian costs one evaluation of the diagram per state
TIGHTER = 0.01  # SciPy's RMS norm, and a restart at each sample, need this for the compiled engine's accuracy


class Crash(Failure):
    """A block's own code raised `error`."""

    error: BaseException

    def __str__(self) -> str:
        return f"the run failed at t = {self.time:.6g} s in {self.block}: {self.error!r}"


def run(
    bd: Any,
    recorded: Sequence[Source],
    settings: Settings,
    solver: str | None,
    report: Callable[[float], Any],
) -> tuple[Outcome, str]:
    """One run of a diagram that nobody else is using, and the name of the solver that made it."""
    methods = {method.lower(): method for method in METHODS}
    if solver is not None and solver.lower() not in methods:
        raise unknown("solver of bdsim's engine", solver, METHODS)
    settings = settings._replace(
        atol=settings.atol or np.array(ATOL), max_step=min(settings.max_step, settings.end / 100)
    )
    elaboration = Elaboration(bd)
    netlist = elaboration.netlist
    _require_resolution(netlist, settings)
    layered = [node.path for node in netlist.layered]
    method = methods[solver.lower()] if solver else ""

    def start(simstate: Any) -> None:
        nonlocal method
        simstate.solver = method = method or _default_method(patched.nstates, bool(layered))
        recorder.attach(layered)
        patch.settle()
        bdsim.BlockDiagram.start(patched, simstate)
        cleanup.callback(patched.done)
        silence.close()
        recorder.begin(simstate)

    with (
        TemporaryPatch(elaboration, int(settings.seed)) as patch,
        contextlib.ExitStack() as cleanup,
        contextlib.ExitStack() as silence,
    ):
        patched = patch.diagram
        recorder = Recorder(patched, recorded, settings, report)
        vars(patched).update(start=start)
        # bdsim prints a traceback for each fault that it finds before the run; we raise one error.
        silence.enter_context(contextlib.redirect_stdout(io.StringIO()))
        return recorder.outcome(_run_to_end(recorder, elaboration)), method


def _default_method(states: int, may_slide: bool) -> str:
    """SciPy's method for a diagram. LSODA starts each interval as non-stiff, and can fail in sliding."""
    return "RK45" if states > IMPLICIT_STATES else "Radau" if may_slide else "LSODA"


def _require_resolution(netlist: Netlist, settings: Settings) -> None:
    periods = [clock.period for clock in netlist.clocks]
    if periods and (shortest := min(float(settings.dt), *periods)) < 2 * SIMULTANEOUS:
        raise ModelError(
            f"bdsim's engine takes events within {SIMULTANEOUS:g} s as one, so it cannot sample every "
            f"{shortest:g} s. Use a larger unit of time"
        )


def _run_to_end(recorder: Recorder, elaboration: Elaboration) -> Failure | None:
    settings = recorder.settings
    accuracy = {
        "rtol": max(float(settings.rtol) * TIGHTER, 1e-13),
        "atol": float(settings.atol) * TIGHTER * 10,
    }
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="scipy.integrate")  # a failure is reported as an error
            quiet_runtime().run(
                recorder.bd,
                float(settings.end),
                solver_args=accuracy,
                max_step=float(settings.max_step),
                check=False,
            )
    except Finished as finished:
        return finished.failure
    except IntegrationFailureError:
        return recorder.stall()
    except RuntimeError as error:
        failed = error if isinstance(error, BlockRuntimeError) else error.__context__
        if not isinstance(failed, BlockRuntimeError):
            raise
        return _crash(failed, recorder, elaboration)
    return None  # a block of the user's has ended the run


def _crash(failed: BlockRuntimeError, recorder: Recorder, elaboration: Elaboration) -> Failure:
    """What a block's error means: a fault of the diagram before the first sample, and of the run after it."""
    cause = failed.cause
    nodes, blocks = elaboration.netlist.nodes, elaboration.blocks
    node = next((nodes[path] for path, block in blocks.items() if block is failed.block), None)
    if isinstance(cause, ModelError):
        raise cause from cause.__cause__
    if not recorder.done:
        raise ModelError(f"{node.title if node else failed.block.name}: {cause}") from cause
    where = float(failed.t or recorder.t), node.path if node else str(failed.block.name)
    # Python's floats raise, or turn complex, where NumPy's give inf or NaN.
    if isinstance(cause, ArithmeticError) or any(isinstance(u, complex) for u in failed.inputs or ()):
        return Failure(True, *where)
    crash = Crash(False, *where)
    crash.error = cause
    return crash
