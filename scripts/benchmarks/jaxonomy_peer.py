"""The paper's example in Jaxonomy, which pins its own JAX and so runs in an environment of its own.

Prints the seconds of a warm run, and saves the positions to the file that it is given.
"""

import sys

import jax
import jax.numpy as jnp
import jaxonomy
import numpy as np
from formation_peers import Gains, flat_model, paper
from timing import best_time

jax.config.update("jax_enable_x64", True)
f, y0 = flat_model(paper(), Gains(), jnp)
team = jaxonomy.LeafSystem()
team.declare_continuous_state(default_value=y0, ode=lambda t, state, *_, **__: f(t, state.continuous_state))
team.declare_output_port(lambda t, state, *_, **__: state.continuous_state[:10], requires_inputs=False)
context = team.create_context()
options = jaxonomy.SimulatorOptions(
    rtol=float(sys.argv[2]), atol=float(sys.argv[2]) / 100, buffer_length=200_000
)


def positions() -> np.ndarray:
    run = jaxonomy.simulate(team, context, (0.0, 30.0), options, recorded_signals={"p": team.output_ports[0]})
    return np.stack(
        [np.interp(np.linspace(0, 30, 3001), run.time, row) for row in run.outputs["p"].T], axis=1
    )


np.save(sys.argv[1], positions().reshape(-1, 5, 2))
print(best_time(positions, repeats=2))
