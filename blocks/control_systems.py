"""python-control systems, run by every agent. One with fewer channels than axes runs on each axis."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from covey.blocks.control_linear import CONTROL, COUPLED
from covey.core.component import Array, Every
from covey.core.errors import ModelError
from covey.core.parameters import option, parameter
from covey.core.realization import Entry, minimal
from covey.layout import per_row
from covey.modeling.block import ContinuousBlock
from covey.modeling.plant import AgentsBlock, plant_order


def _matrices(system: Any, where: str) -> list[np.ndarray]:
    import control

    if isinstance(system, control.StateSpace):
        return [system.A, system.B, system.C, system.D]
    if not isinstance(system, control.TransferFunction):
        raise ModelError(f"{where}: expected a control.StateSpace or TransferFunction, got {system!r:.60}")

    def entry(i: int, j: int) -> Entry:
        num, den = (np.asarray(table[i][j], float) for table in (system.num, system.den))
        if len(num) > len(den):
            raise ModelError(f"{where}: expected no more zeros than poles; give the derivative a filter")
        return np.pad(num, (len(den) - len(num), 0)), den

    rows = [[entry(i, j) for j in range(system.ninputs)] for i in range(system.noutputs)]
    return minimal(rows, bool(system.dt))


def _times(matrix: Array, rows: Array, copies: int) -> Array:
    """(matrix ⊗ I)·row for each row."""
    stacked = rows.reshape(len(rows), 1, matrix.shape[1], copies)
    return (matrix[:, :, None] * stacked).sum(axis=2).reshape(len(rows), len(matrix) * copies)


class SystemBlock(ContinuousBlock):
    """Holds a system as its matrices, which are parameters, and takes its clock from a discrete one."""

    A: Array = parameter(description="state matrix", ndim=2)
    B: Array = parameter(description="input matrix", ndim=2)
    C: Array = parameter(description="output matrix", ndim=2)
    D: Array = parameter(None, "feedthrough; None for a strictly proper system", ndim=2)
    x0: Array = parameter(None, "start states, one row per agent")
    dt: Any = option(0, "the system's: 0 if it is continuous, else its period, or True for the diagram's")
    any_timing = reads_period = True

    def __init__(self, system: Any, **settings: Any) -> None:
        A, B, C, D = _matrices(system, self.title)
        dt = system.dt or 0
        timing: dict[str, Any] = {"clock": Every() if dt is True else dt} if dt else {}
        matrices: dict[str, Any] = {"A": A, "B": B, "C": C, "D": D if D.any() or not len(A) else None}
        super().__init__(dt=dt, **timing | matrices | settings)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.__signature__ = None  # type: ignore[attr-defined]

    @property
    def states(self) -> Mapping[str, str]:  # type: ignore[override]
        return {"state": "the system's states, one row per agent"} if len(self.A) else {}

    def arguments(self, equation: str) -> tuple[str, ...]:
        names = super().arguments(equation)
        if equation != "observe":
            return names
        # Without D the output ignores the input, so a loop through this block is not algebraic.
        return (*self.states, *(() if self.D is None else names[1:]))

    def validate(self, duration: float) -> None:
        size, feedthrough = (len(self.A),), (len(self.C), self.B.shape[1])
        shapes = [matrix.shape for matrix in (self.A, self.B, self.C, self.D) if matrix is not None]
        if shapes != [size * 2, size + feedthrough[1:], feedthrough[:1] + size, feedthrough][: len(shapes)]:
            raise ValueError(f"A, B, C and D do not fit together: their shapes are {shapes}")
        if self.dt and self.dt is not True and not np.isclose(self.dt, self.period, rtol=1e-9, atol=0):
            raise ValueError(
                f"its system has dt = {self.dt:g} s, but its clock ticks every {self.period:g} s"
            )

    def copies(self, u: Array) -> int:
        if u.shape[1] % self.B.shape[1]:
            raise ValueError(
                f"its system has {self.B.shape[1]} inputs, which do not fit {u.shape[1]} columns"
            )
        return int(u.shape[1] // self.B.shape[1])

    def start_state(self, u: Array) -> Array:
        width = len(self.A) * self.copies(u)
        return jnp.zeros((len(u), width)) if self.x0 is None else per_row(self, self.x0, "x0", width)

    def flow(self, state: Array, u: Array) -> Array:
        return _times(self.A, state, self.copies(u)) + _times(self.B, u, self.copies(u))

    def next_state(self, state: Array, u: Array) -> Array:
        return self.flow(state, u) if self.dt else state + self.period * self.flow(state, u)

    def response(self, C: Array, state: Array | None, u: Array | None) -> Array:
        """C·state + D·u, where either may be None."""
        stored: Any = 0.0 if state is None else _times(C, state, state.shape[1] // len(self.A))
        return stored if u is None else stored + _times(self.D, u, self.copies(u))


class TeamSystem(SystemBlock):
    """y_i = G·u_i, for a filter, a sensor or an actuator G."""

    inputs = {"u": "any team signal"}
    outputs = {"y": "the system's response"}

    def initial(self, u: Array) -> Array:
        return self.start_state(self.rows(u, "u"))

    def derivative(self, state: Array, u: Array) -> Array:
        return self.flow(state, self.rows(u, "u"))

    def update(self, state: Array, u: Array) -> Array:
        return self.next_state(state, self.rows(u, "u"))

    def observe(self, state: Array | None = None, u: Array | None = None) -> Array:
        return self.response(self.C, state, None if u is None else self.rows(u, "u"))


class SystemController(SystemBlock):
    """u_i = −K·e_i. A system with twice as many inputs as outputs gets [e_i, δ_i]."""

    inputs = {"coupled": COUPLED}
    outputs = {"u": CONTROL}

    def _errors(self, coupled: Array) -> Array:
        (parts, rest), order = divmod(self.B.shape[1], len(self.C)), plant_order(self)
        if rest or parts > order:
            raise ValueError(
                f"its system has {self.B.shape[1]} inputs for {len(self.C)} outputs; expected a whole number "
                f"per output, at most the plant's order {order}"
            )
        return coupled[:, : coupled.shape[1] // order * parts]

    def initial(self, coupled: Array) -> Array:
        return self.start_state(self._errors(coupled))

    def derivative(self, state: Array, coupled: Array) -> Array:
        return self.flow(state, self._errors(coupled))

    def update(self, state: Array, coupled: Array) -> Array:
        return self.next_state(state, self._errors(coupled))

    def observe(self, state: Array | None = None, coupled: Array | None = None) -> Array:
        return -self.response(self.C, state, None if coupled is None else self._errors(coupled))


class SystemPlant(SystemBlock, AgentsBlock):
    """p_i = G·(u_i + w_i). A system with twice as many outputs as inputs gives [p_i, v_i].

    Otherwise v = ṗ is added if the system is continuous and its relative degree allows. The agents
    start at p0 and v0, as near to rest as that leaves them, unless x0 is given.
    """

    units = {}
    p0 = AgentsBlock.p0
    v0: Array = parameter(0.0, "start velocities")
    order: int = option(None, "how many of [p, v, a] it gives; by default all it can, up to v", at_least=1)

    def __init__(self, system: Any, **settings: Any) -> None:
        super().__init__(system, **settings)
        if self.order is None:
            self.order = max(1, len(self.C) // self.input_count, min(2, self._highest_order()))

    @property
    def input_count(self) -> int:
        return int(self.B.shape[1])

    @property
    def axes(self) -> int | None:  # type: ignore[override]
        return self.input_count if self.input_count > 1 else None

    def _highest_order(self) -> int:
        """The relative degree, for an output that can be differentiated."""
        if self.dt or self.D is not None or len(self.C) != self.input_count:
            return len(self.C) // self.input_count
        order, C = 1, self.C
        while order < len(self.A) and (abs(C @ self.B) <= 1e-12 * abs(C).max() * abs(self.B).max()).all():
            order, C = order + 1, C @ self.A
        return order

    def validate(self, duration: float) -> None:
        super().validate(duration)
        if not len(self.A):
            raise ValueError("its system is a static gain; a plant needs a state")
        if self.x0 is not None and (self.p0 is not None or np.any(self.v0)):
            raise ValueError("p0 and v0 have no effect beside x0, which is the whole start")
        if self.order == 1 and np.any(self.v0):
            raise ValueError("v0 has no effect, as it gives no velocity; set its states with x0")
        if len(self.C) % self.input_count:
            raise ValueError(
                f"its system has {len(self.C)} outputs for {self.input_count} inputs; expected a position "
                "for each input, and perhaps their rates. blocks.LinearAgents takes any A and B"
            )
        if self.order > self._highest_order():
            raise ValueError(
                f"its system allows an order of {self._highest_order()} at most, not {self.order}"
            )

    def _outputs(self) -> Array:
        """The matrix that gives [p, v] from the states."""
        parts = [self.C]
        while len(parts) * len(self.C) < self.order * self.input_count:
            parts.append(parts[-1] @ self.A)
        return jnp.concatenate(parts)[: self.order * self.input_count]

    def _drive(self, state: Any, u: Array, w: Any) -> Array:
        axes = state.shape[1] // len(self.A) * self.input_count
        return self.rows(u, "u", axes) + self.rows(w, "w", axes)

    def initial(self) -> Array:
        p, m, n = self.start_positions(), self.input_count, len(self.A)
        if self.x0 is not None:
            return self.start_state(p)
        still = jnp.concatenate([self.A - bool(self.dt) * np.eye(n), self.B], axis=1)
        gain = jnp.abs(self.C[:m]).max() + np.finfo(float).tiny  # pinv would take a tiny C for zero
        positions = jnp.pad(self.C[:m] / gain, ((0, 0), (0, m)))
        at_rest = jnp.linalg.pinv(jnp.concatenate([still, positions]))[:n, n:] / gain
        state = _times(at_rest, p, self.copies(p))
        seen, wanted = (
            self._outputs()[: 2 * m],
            jnp.concatenate([p, *self.like(p, v0=self.v0)][: self.order], axis=1),
        )
        return state + _times(
            jnp.linalg.pinv(seen), wanted - _times(seen, state, self.copies(p)), self.copies(p)
        )

    def derivative(self, state: Array, u: Array, w: Array) -> Array:
        return self.flow(state, self._drive(state, u, w))

    def update(self, state: Array, u: Array, w: Array) -> Array:
        return self.next_state(state, self._drive(state, u, w))

    def observe(self, state: Array | None = None, u: Array | None = None, w: Array | None = None) -> Array:
        return self.response(self._outputs(), state, None if u is None else self._drive(state, u, w))
