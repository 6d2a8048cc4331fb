"""Each feature through the call that users make, at three sizes, on a team that nothing was tuned to."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from timing import Row, best_time

import covey
from covey import analysis, blocks, diagrams, metrics, plots, shapes


def team(agents: int) -> covey.Diagram:
    return diagrams.formation(
        graph=covey.Graph.random(agents, degree=4, seed=1, pinning=np.arange(agents) % 4 == 0),
        offsets=shapes.polygon(agents, radius=3),
        plant=blocks.Unicycle(hand=0.3),
        controller=blocks.ConsensusPID(kp=8, ki=3, kd=5),
        leader=blocks.ConstantLeader([2, 1]),
        disturbance=None,
    )


def chain(length: int) -> covey.Diagram:
    bd = covey.Diagram()
    bd.add("0", blocks.SinusoidalDisturbance())
    for index in range(1, length):
        bd.add(str(index), blocks.DeadZone(1e-3) if index % 2 else blocks.TeamGain(1.01), u=str(index - 1))
    return bd


def error(run: Any) -> Any:
    return metrics.afe(run).mean()


def with_agents(agents: int, folder: Path) -> dict[str, Callable[[], Any]]:
    bd, other = team(agents), blocks.ConsensusPID(kp=9, ki=2, kd=6)
    kept: dict[str, Any] = {}
    return {
        "build": lambda: team(agents),
        "simulate 10 s": lambda: kept.update(run=covey.simulate(bd, 10)),
        "simulate with a modifier": lambda: covey.simulate(bd, 10, params={"controller.kp": 9}),
        "replace": lambda: bd.copy().replace("controller", other),
        "simulate 1 s on bdsim's engine": lambda: covey.simulate(bd, 1, 0.1, engine="bdsim"),
        "check": lambda: analysis.check(bd),
        "gradient": lambda: covey.gradient(bd, 2, metric=error, wrt=["controller.kp", "controller.kd"]),
        "plot signals": lambda: plots.save(plots.signals(kept["run"], "p"), folder / "p.png"),
        "plot snapshots": lambda: plots.save(plots.snapshots(kept["run"]), folder / "team.png"),
        "draw": lambda: bd.draw(),
        "save": lambda: covey.save(kept["run"], folder / "run.nc"),
        "load": lambda: covey.load(folder / "run.nc"),
    }


def with_scale(scale: int, folder: Path) -> dict[str, Callable[[], Any]]:
    bd, lossy = team(8), team(8).replace("coupling", diagrams.Network(loss=0.2, clock=0.02))
    long = chain(5 * scale)
    return {
        "duration, 10 s": lambda: covey.simulate(
            bd.copy().replace("leader", blocks.VanDerPolLeader()), 10 * scale, 0.1
        ),
        "samples, 1,000": lambda: covey.simulate(bd, 10, 0.01 / scale),
        "blocks, 5": lambda: covey.simulate(long, 1, signals=[str(5 * scale - 1)]),
        "seeds of a sweep, 4": lambda: covey.sweep(
            lossy, 2, seeds=range(4 * scale), metrics={"error": error}
        ),
        "values of a sweep, 4": lambda: covey.sweep(
            bd, 2, over={"controller.kp": np.linspace(4, 9, 4 * scale)}
        ),
        "scenarios of a tuning, 1": lambda: covey.tune(
            bd,
            2,
            objective=error,
            bounds={"controller.kp": (1, 50)},
            scenarios=[{"plant.hand": hand} for hand in np.linspace(0.2, 0.4, scale)],
            evaluations=4,
        ),
    }


def at_three_sizes(
    calls: Callable[[int, Path], dict[str, Any]], sizes: tuple[int, ...], title: str
) -> Iterator[Row]:
    first: dict[str, list[float]] = {}
    later: dict[str, list[float]] = {}
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            for name, call in calls(size, Path(folder)).items():
                began = time.perf_counter()
                call()
                first.setdefault(name, []).append(time.perf_counter() - began)
                later.setdefault(name, []).append(best_time(call, repeats=3, patience=1))
    for name, (small, medium, large) in later.items():
        growth = f"×10: {medium / small:.1f} times; ×100: {large / small:.1f} times"
        cold = f"first call {first[name][0]:.2f} s, at ×100 {first[name][2]:.2f} s"
        yield Row(f"{name}{title}", small, note=f"{growth}; {cold}")


def rows() -> Iterator[Row]:
    yield from at_three_sizes(with_agents, (8, 80, 800), ", 8 agents")
    yield from at_three_sizes(with_scale, (1, 10, 100), "")
