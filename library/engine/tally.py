"""The energy and the peak of a signal between its samples, taken from the solver's own steps."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from covey.core.component import Array, Port
from covey.engine.settings import ROUNDING
from covey.model.netlist import Netlist
from covey.model.nodes import Signal, Source
from covey.solvers.stages import combine, share_of_step

ENERGY, PEAK = "energy", "peak"


class Tallied(NamedTuple):
    """Stands among the recorded signals for the `ENERGY` or the `PEAK` of one."""

    path: str
    name: str
    kind: str


def tallied_in(recorded: Iterable[Any]) -> Signal | None:
    """The signal whose energy and peak are among those recorded."""
    return next(((source.path, source.name) for source in recorded if isinstance(source, Tallied)), None)


def tallies(netlist: Netlist, recording: Mapping[str, tuple[Source, Port]], dt: float) -> dict[str, Any]:
    """What a recording needs besides, for the metrics of its input `u` to be those of the signal."""
    if "u" not in recording or "u" not in netlist.outputs:  # a scope's trace may have any name
        return {}
    source, port = recording["u"]
    if (
        not isinstance(source, tuple)
        or not _needs_tally(netlist, source, dt)
        or {"u_energy", "u_peak"} & {*recording}
    ):
        return {}
    return {
        "u_energy": (
            Tallied(*source, ENERGY),
            replace(port, description="∫u² dt from the start", unit="", dtype=float),
        ),
        "u_peak": (
            Tallied(*source, PEAK),
            replace(port, description="the largest |u| since the sample before"),
        ),
    }


def _needs_tally(netlist: Netlist, source: Signal, dt: float) -> bool:
    """Whether the samples miss some of a signal that the solver's steps resolve."""
    upstream = netlist.ancestors([source[0]], lambda node: () if node.held else node.upstream("observe"))
    nodes = [netlist.nodes[path] for path in upstream]
    if any(n.flows or (not n.clock and {"t", "since"} & {*n.component.arguments("observe")}) for n in nodes):
        flowing = [path for path, node in netlist.nodes.items() if node.flows]
        return source[0] in netlist.ancestors(flowing, lambda node: () if node.held else node.upstream())
    ticks = [time / dt for node in nodes if node.clock for time in node.clock]
    return any(abs(samples - round(samples)) > 1e-9 for samples in ticks)


class Tally(NamedTuple):
    """Of each entry of a signal, up to the end of the last step."""

    energy: Array
    sample: Array
    peak: Array
    """The largest size on the way to that sample."""


class Span:
    """A signal over a step of length h from t, given by its `values` at some shares of the step."""

    def __init__(self, before: Tally, t: Array, h: Array, values: Mapping[float, Array], dt: Array) -> None:
        self.before, self.t, self.h = before, t, h
        self.nodes = [(_next_sample(t + share * h, dt), jnp.abs(value)) for share, value in values.items()]
        fit = np.linalg.inv(np.vander(list(values), increasing=True)) / np.arange(1, len(values) + 1)[:, None]
        self.terms = [h * combine(weights, [value**2 for value in values.values()]) for weights in fit]

    def energy(self, time: Array) -> Array:
        """∫u² up to a time within the step, by the polynomial through the squares."""
        share = share_of_step(time, self.t, self.h)
        total: Array = jnp.zeros(())
        for term in self.terms[::-1]:
            total = share * (total + term)
        return self.before.energy + total

    def peak(self, sample: Array) -> Array:
        """The largest size between this sample and the one before it."""
        sizes = [jnp.where(number == sample, size, 0.0) for number, size in [self.before[1:], *self.nodes]]
        return functools.reduce(jnp.maximum, sizes)

    def after(self) -> Tally:
        sample = self.nodes[-1][0]
        return Tally(self.energy(self.t + self.h), sample, self.peak(sample))


def _next_sample(t: Array, dt: Array) -> Array:
    return jnp.ceil(t / dt * (1 - ROUNDING)).astype(int)
