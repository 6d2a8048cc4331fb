"""A sliding mode, ẋ = −sgn x + 0.3·sin t, with bdsim's SIGN and with covey's TeamSign.

From x = 1 it follows 1.3 − t − 0.3·cos t down to zero and stays there, for as long as the sign is
stronger than the disturbance. bdsim's own run never gets past that point.
"""

import numpy as np

import covey
from covey import blocks

bd = covey.Diagram()
x = bd.INTEGRATOR(x0=1, name="x")
sign = bd.SIGN(name="sign")
disturbance = bd.WAVEFORM("sine", freq=1, unit="rad/s", amplitude=0.3, name="disturbance")
bd.connect(x, sign)
bd.connect(disturbance - sign, x)

for name, variant in (("SIGN", bd), ("TeamSign", bd.copy().replace("sign", blocks.TeamSign()))):
    run = covey.simulate(variant, T=10)
    exact = np.maximum(0, 1.3 - run.time - 0.3 * np.cos(run.time))
    error = float(abs(run["x"] - exact).max())
    print(f"{name}: within {error:.0e} of the exact solution, in {run.attrs['steps']} steps")
    assert error < 1e-4

# The sliding mode holds up to a disturbance of 1, and no further.
for amplitude in (0.95, 1.05):
    run = covey.simulate(bd, T=20, params={"disturbance.amplitude": amplitude})
    largest = float(abs(run["x"].sel(time=slice(10, 20))).max())
    print(f"disturbance {amplitude}: |x| is at most {largest:.0e} from t = 10 s on")
    assert (largest < 1e-4) == (amplitude < 1)
