"""Switching at given times."""

import jax.numpy as jnp
import numpy as np

from covey.blocks.modes import MODE, mode_count, require_agreement_in, require_modes
from covey.core.component import Array
from covey.core.parameters import parameter
from covey.modeling.block import SourceBlock


class ModeSchedule(SourceBlock):
    """mode = modes[i] from times[i] on. The solver stops exactly at each switch."""

    outputs = {"mode": MODE}
    times: Array = parameter(description="when each mode begins, from 0 upwards", unit="s", ndim=1)
    modes: Array = parameter(
        None, "the mode from each time on; 0, 1, 2, ... in turn by default", ndim=1, at_least=0
    )
    repeat: Array = parameter(None, "the time after which the schedule starts again", "s", ndim=0, above=0)

    def validate(self, duration: float) -> None:
        if not len(self.times) or self.times[0] != 0 or (np.diff(self.times) <= 0).any():
            raise ValueError(f"times must start at 0 and increase, got {self.times.tolist()!r:.60}")
        if self.repeat is not None and self.repeat <= self.times[-1]:
            raise ValueError(f"repeat must be later than the last time, {self.times[-1]:g} s")
        count = mode_count(self)
        modes = np.arange(len(self.times)) % count if self.modes is None else self.modes
        if len(modes) != len(self.times):
            raise ValueError(f"expected one mode for each of {len(self.times)} times, got {len(modes)}")
        require_modes("modes", modes, count)
        require_agreement_in(modes, self)

    def _times(self, since: Array) -> Array:
        """The schedule's times in the round that holds `since`, then the start of the next."""
        if self.repeat is None:
            return jnp.append(self.times, jnp.inf)
        return jnp.floor(since / self.repeat) * self.repeat + jnp.append(self.times, self.repeat)

    def observe(self, since: Array) -> Array:
        index = jnp.sum(self._times(since)[1:-1] <= since)
        if self.modes is not None:
            return jnp.asarray(self.modes)[index]
        graph = self.outer("graph", None)
        return index if graph is None else index % graph.mode_count

    def next_break(self, since: Array) -> Array:
        times = self._times(since)
        return jnp.where(times > since, times, jnp.inf).min()
