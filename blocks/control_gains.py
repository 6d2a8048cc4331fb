"""Feedback of the coupled error through a gain matrix."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from covey.blocks.modes import MODE_INPUT
from covey.blocks.plants_linear import apply
from covey.core.component import Array, Port
from covey.core.errors import ModelError
from covey.core.parameters import numbers, parameter
from covey.modeling.block import FunctionBlock


def feedback(K: Array, coupled: Array) -> Array:
    """u = −(H ⊗ K)e (2), from coupled = H·e. K is (inputs, states), or one such matrix per agent."""
    return -apply(K, coupled)


def input_count(plant: Any, states: int) -> int | None:
    """How many inputs an agent has, if its block tells."""
    return getattr(plant, "input_count", states // plant.order if hasattr(plant, "order") else None)


def as_gain(K: Array, name: str, plant: Any, states: int) -> Array:
    """K as (inputs, states). One gain per derivative, such as [kp, kd], serves every axis alike."""
    inputs, order = input_count(plant, states), getattr(plant, "order", None)
    if K.shape == (states, 1) and inputs in (None, 1):
        return K.T
    if inputs and order and order * inputs == states and K.shape in ((1, order), (order, 1)):
        return jnp.kron(K.reshape(1, order), np.eye(inputs))
    if K.shape != (inputs or len(K), states):
        raise ValueError(
            f"{name} must have shape ({inputs or 'inputs'}, {states}), one row per input and one column "
            f"per state of an agent, but has shape {K.shape}"
        )
    return K


def _per_mode(value: Any, where: str) -> np.ndarray:
    gains = numbers(value, where)
    if not 1 <= gains.ndim <= 3 or not gains.size:
        raise ModelError(f"{where}: expected a list with one gain per mode, got shape {gains.shape}")
    return gains.reshape(len(gains), -1, gains.shape[-1] if gains.ndim > 1 else 1)


class ConsensusGain(FunctionBlock):
    """u = −(H ⊗ K)e (2), with one gain or with one per mode."""

    inputs = {"coupled": "H·error", "mode": MODE_INPUT}
    outputs = {"u": Port("control input", ("agent", "input"))}
    K: Array = parameter(None, "the gain: one row per input, one column per state", ndim=2)
    per_mode: Array = parameter(None, "a list with one gain per mode, in place of K", convert=_per_mode)

    def validate(self, duration: float) -> None:
        if (self.K is None) == (self.per_mode is None):
            raise ValueError("it needs either K or per_mode, and not both")
        graph = self.outer("graph", None)
        if self.K is None and graph is not None and len(self.per_mode) != len(graph.modes):
            raise ValueError(
                f"per_mode must have one gain for each of the {len(graph.modes)} modes, "
                f"but has {len(self.per_mode)}"
            )

    def observe(self, coupled: Array, mode: Array) -> Array:
        name = "K" if self.per_mode is None else "each gain of per_mode"
        K = self.K if self.per_mode is None else jnp.asarray(self.per_mode)[jnp.asarray(mode, int)]
        coupled = self.rows(coupled, "coupled")
        return feedback(as_gain(K, name, self.outer("plant", None), coupled.shape[1]), coupled)


class GainFeedback(FunctionBlock):
    """u = −(H ⊗ K)e (2), where K is a signal."""

    inputs = {"K": "the gain (inputs, states), or one per agent", "coupled": "H·error"}
    outputs = {"u": Port("control input", ("agent", "input"))}

    def observe(self, K: Array, coupled: Array) -> Array:
        return feedback(K, coupled)
