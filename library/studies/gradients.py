"""`gradient`: how a metric of a run changes with any parameters."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import bdsim
import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from covey.core.errors import ModelError, SimulationError
from covey.engine.settings import Settings
from covey.graph.graph import Graph
from covey.hierarchy.elaboration import elaborate
from covey.modeling.modifiers import free_value, modified
from covey.simulation import Job, run_settings
from covey.solvers.choice import STIFF
from covey.studies.adjoint import Adjoint
from covey.studies.dependence import Dependence, dependence
from covey.studies.zero_gradients import Probe, is_zero

Metric = Callable[[xr.Dataset], Any]


class Gradient(NamedTuple):
    """The value of a metric, and its derivatives."""

    value: float
    slopes: dict[str, Any]
    """The derivative by each parameter, in that parameter's shape."""


def gradient(
    bd: bdsim.BlockDiagram,
    T: float,
    dt: float = 0.01,
    *,
    metric: Metric,
    wrt: Iterable[str],
    params: Mapping[str, Any] | None = None,
    record: Iterable[str] = (),
    solver: str | None = None,
    **settings: Any,
) -> Gradient:
    """A metric of a run, and its derivatives. Their cost does not grow with their number.

    Args:
        metric: gives one number from the run's Dataset, by xarray's arithmetic or `jax.numpy`.
        wrt: the dotted paths of the parameters.
        settings: `seed`, `rtol`, `atol` and `max_step`, as for `simulate`.

    The other arguments are those of `simulate`.

    Raises:
        ModelError: if the metric changes in steps, so that every slope is zero. If only some are zero
            for that reason, a RuntimeWarning names them.
    """
    paths = [wrt] if isinstance(wrt, str) else list(wrt)
    given, own = with_values(bd, params, paths), run_settings(bd, T, dt, **settings)

    def trial_at(changes: Mapping[str, Any]) -> Trial:
        return Trial(bd, {**given, **changes}, own, [metric], paths, record, solver, "compiled")

    trial = trial_at({})
    derivatives = trial.gradients()[0]
    if flat := [path for path in paths if is_zero(derivatives[path])]:
        stepped = flat if trial.dependences() == [Dependence.STEPS] else Probe(trial, trial_at).stepped(flat)
        message = (
            f"the metric changes with {' and '.join(stepped)} in steps, as a settling time, a count or a "
            "quantised signal does, so its slope of zero says nothing. Take a smooth metric, or compare runs"
        )
        if stepped == flat == paths:
            raise ModelError(message)
        if stepped:
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    return Gradient(float(trial.values[0]), derivatives)


def with_values(
    bd: bdsim.BlockDiagram, params: Mapping[str, Any] | None, paths: Iterable[str]
) -> dict[str, Any]:
    """`params`, plus the present value of each of `paths` that the program would treat as a constant."""
    bd = modified(bd, params)
    values = elaborate(bd).values
    return {**(params or {}), **{path: free_value(bd, path) for path in paths if path not in values}}


class Trial:
    """One run, its metrics, and on demand their derivatives by the parameters at `paths`."""

    def __init__(
        self,
        bd: bdsim.BlockDiagram,
        params: Mapping[str, Any],
        settings: Settings,
        metrics: Sequence[Metric],
        paths: Sequence[str],
        record: Iterable[str],
        solver: str | None,
        engine: str,
        warned: set[str] | None = None,
    ) -> None:
        self.metrics = metrics
        if paths:
            # Step control watches only the states. These two choices keep the derivatives accurate too.
            solver, settings = (
                solver or STIFF,
                settings._replace(max_step=min(settings.max_step, settings.dt)),
            )
        self.job = Job(bd, params, settings, record, None, engine, solver, warned)
        self.paths = {path: self._traced_path(path) for path in paths}
        outcome = self.job.run(settings, lambda t: None)
        self.columns = outcome.columns
        if failure := outcome.failure:
            raise SimulationError(str(failure), failure.time, failure.block, self._run(self.columns))

    def _traced_path(self, path: str) -> str:
        """The path under which the program takes a parameter. bdsim's PID passes its gains inwards."""
        bd, values = self.job.bd, self.job.netlist.values
        if path in values and not isinstance(values[path], Graph):
            return path
        bd = modified(bd, self.job.params)
        after = elaborate(modified(bd, {path: free_value(bd, path) + 1})).values
        changed = [
            name
            for name, value in values.items()
            if value is not after[name] and np.any(value != after[name])
        ]
        if len(changed) != 1:
            raise ModelError(f"{path} has no derivative, as it sets {', '.join(changed) or 'the structure'}")
        return changed[0]

    def _run(self, columns: Sequence[Any]) -> xr.Dataset:
        return self.job.dataset(columns).assign_attrs(self.job.attributes)

    @cached_property
    def values(self) -> np.ndarray:
        """The value of each metric."""
        run = self._run(self.columns)
        return np.array([_number(metric(run), np) for metric in self.metrics])

    def _of_columns(self, metric: Metric) -> Callable[[Sequence[Any]], Any]:
        return lambda columns: _number(metric(self._run(columns)), jnp)

    def dependences(self) -> list[Dependence | None]:
        """How each metric follows the signals. It is None for a metric that JAX cannot trace."""
        found: list[Dependence | None] = []
        for metric in self.metrics:
            try:
                found.append(dependence(self._of_columns(metric), self.columns))
            except Exception:  # a metric is any code, and NumPy, xarray and JAX each refuse in their own way
                found.append(None)
        return found

    @cached_property
    def weights(self) -> list[Any]:
        """The derivatives of each metric with respect to the samples."""
        try:
            return [jax.device_get(jax.grad(self._of_columns(f))(self.columns)) for f in self.metrics]
        except jax.errors.JAXTypeError as error:
            raise ModelError(
                "the metric cannot be differentiated, as it turns signals into plain numbers. "
                "Use xarray's arithmetic, or jax.numpy on `.data`; avoid `.values` and `float`"
            ) from error

    def gradients(self) -> list[dict[str, Any]]:
        """The gradient of each metric, as a dict by the parameters' paths."""
        assert self.job.runner
        weights = self.weights
        found = Adjoint(self.job.runner, self.job.settings, list(self.paths.values())).gradients(weights)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(found)):
            raise SimulationError(
                "the gradient is not finite: the metric or a block has an infinite slope on this run"
            )
        return [
            {path: jax.tree.map(as_given, by_path[traced]) for path, traced in self.paths.items()}
            for by_path in found
        ]


def as_given(array: np.ndarray) -> Any:
    """The array, or a plain number if it has no axes."""
    return array.item() if array.ndim == 0 else array


def _number(value: Any, xp: Any) -> Any:
    value = value.data if isinstance(value, xr.DataArray) else value
    if np.iscomplexobj(value):
        raise ModelError("a metric must give a real number, but gave a complex one; take its abs")
    array = xp.asarray(value, float)
    if array.size != 1:
        raise ModelError(f"a metric must give one number, but gave shape {array.shape}; take its mean or max")
    return array.reshape(())
