"""The consensus example without covey: NN-MPC in batched NumPy, and a constant gain in plain bdsim."""

from collections.abc import Callable

import bdsim
import numpy as np
from scipy.linalg.lapack import dposv

from covey.diagrams import consensus_loop as example

TS, SAMPLES, UMAX, KMAX = 0.01, 2500, 5.0, 20.0
A, B, BD, PI, STARTS = (
    np.array(value, float) for value in (example.A, example.B, example.BD, example.TRANSITION, example.STARTS)
)
H = np.array([graph.H.toarray() for graph in example.GRAPHS])
OPEN_LOOP = np.eye(8) + TS * np.kron(np.eye(4), A)
PUSH = 0.02 * np.column_stack([f(TS * np.arange(SAMPLES + 1)) for f in (np.sin, np.cos)]) @ BD.T


def rate(x: np.ndarray, u: np.ndarray, k: int) -> np.ndarray:
    return x @ A.T + u[:, None] * B + 0.01 * np.sin(x) + PUSH[k]


def cost_matrices(gains: np.ndarray) -> np.ndarray:
    """P of each gain and mode, with one matrix product for all gains at each stage."""
    HK = (H[:, None, :, :, None] * gains[:, None, None]).reshape(2, -1, 4, 8)
    F = OPEN_LOOP - TS * (HK[:, :, :, None] * B[:, None]).reshape(2, -1, 8, 8)
    W, Ft = TS * (np.eye(8) + 0.3 * HK.mT @ HK), F.mT.copy()
    P = np.broadcast_to(30 * np.eye(8), F.shape)
    for _ in range(200):
        P = Ft @ ((PI @ P.reshape(2, -1)).reshape(F.shape) @ F)
        P += W
    return P


class FitNet:
    def __init__(self, rng: np.random.Generator) -> None:
        self.weights = rng.uniform(-1, 1, 41) * np.sqrt(3 / np.repeat([2, 10], [30, 11]))

    @staticmethod
    def forward(weights: np.ndarray, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        hidden = 0.5 + 0.5 * np.tanh(0.5 * (X @ weights[:30].reshape(3, 10)))
        return hidden @ weights[31:] + weights[30], hidden

    def scores(self, X: np.ndarray, targets: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """Eight epochs of Levenberg–Marquardt in the dual form. Column 0 of X and of the queries is 1."""
        damping, (y, hidden), identity = 1e-3, self.forward(self.weights, X), np.eye(len(X))
        for _ in range(8):
            if (loss := (y - targets) @ (y - targets)) <= 1e-10:
                break
            slopes = hidden * (1 - hidden) * self.weights[31:]
            J = np.hstack([(X[:, :, None] * slopes[:, None]).reshape(len(X), -1), X[:, :1], hidden])
            gram = J @ J.T
            while damping <= 1e10:
                trial = self.weights - dposv(gram + damping * identity, y - targets)[1] @ J
                new = self.forward(trial, X)
                if (new[0] - targets) @ (new[0] - targets) < loss:
                    self.weights, (y, hidden), damping = trial, new, max(damping / 10, 1e-12)
                    break
                damping *= 10
        return self.forward(self.weights, queries)[0]


def search(
    K: np.ndarray, R: float, x: np.ndarray, mode: int, net: FitNet, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The best gain and its P."""
    unit = rng.uniform(-1, 1, (272, 2))
    gains = K + R * unit
    gains[0], gains[14:16] = K, KMAX * unit[14:16]
    gains = gains.clip(-KMAX, KMAX)
    gains /= np.maximum(1, abs(gains @ (H[mode] @ x).T).max(axis=1, keepdims=True) / UMAX)
    X = np.column_stack([np.ones(len(gains)), (gains - K) / R])
    moments = (np.outer(x, x) + 1e-4 * np.eye(8)).ravel()
    P = cost_matrices(gains[:16])
    logs = np.log(P[mode, :14].reshape(14, -1) @ moments)
    scores = net.scores(X[:14], (logs - logs.mean()) / (logs.std() + 1e-12), X[16:])
    tried = np.r_[:16, 16 + np.argpartition(scores, 2)[:2]]
    P = np.concatenate([P, cost_matrices(gains[tried[16:]])], axis=1)
    best = np.argmin(P[mode].reshape(18, -1) @ moments)
    return gains[tried[best]], P[:, best]


def neural_mpc(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The states and inputs of a default run."""
    rng = np.random.default_rng(seed)
    net, draws, mode = FitNet(rng), rng.random(SAMPLES + 1), 0
    x, K, P = STARTS, np.zeros(2), np.zeros((2, 8, 8))
    states, inputs = np.empty((SAMPLES + 1, 4, 2)), np.empty((SAMPLES + 1, 4))
    for k, draw in enumerate(draws):
        if k == 0 or (k % 5 == 0 and x.ravel() @ P[mode] @ x.ravel() >= 0.01):
            K, P = search(K, max(0.5, np.hypot(*K) / 4) if k else KMAX, x, mode, net, rng)
        states[k], inputs[k] = x, (-(H[mode] @ (x @ K))).clip(-UMAX, UMAX)
        x, mode = x + TS * rate(x, inputs[k], k), int(draw >= PI[mode, 0])
    return states, inputs


def bdsim_constant_gain(K: np.ndarray, modes: np.ndarray) -> Callable[[], np.ndarray]:
    """A function that runs the loop and gives its states. The state carries the sample number."""
    sim = bdsim.BDSim(sysargs=False, quiet=True, progress=False, graphics=False, toolboxes=False)
    bd = sim.blockdiagram()

    def loop(state: np.ndarray) -> np.ndarray:
        x, k = state[:8].reshape(4, 2), min(round(state[8] / TS), SAMPLES - 1)
        return np.append(rate(x, -(H[modes[k]] @ (x @ K)), k), 1.0)

    plant, rates = bd.INTEGRATOR_S(bd.clock(TS), x0=np.append(STARTS, 0.0)), bd.FUNCTION(loop)
    bd.connect(plant, rates)
    bd.connect(rates, plant)
    bd.compile()
    return lambda: sim.run(bd, T=SAMPLES * TS, watch=[plant]).y[:, :8].reshape(-1, 4, 2)
