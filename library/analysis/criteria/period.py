"""How slowly a loop may be sampled."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from covey.analysis.criteria.response import resonances
from covey.analysis.criteria.verdicts import Poles, deciding_poles, first_loss
from covey.analysis.linear.agreement import disagreement
from covey.analysis.linear.loop import Loop
from covey.analysis.linear.model import Linear
from covey.analysis.linear.operating import locate
from covey.analysis.linear.sampling import Role
from covey.core.component import Clock
from covey.core.errors import ModelError
from covey.model.nodes import within
from covey.model.roles import ROLES

FAR = 1e9  # times the shortest period that is tried
RESONANCES = 5  # how many are looked at closely


def longest_period(bd: Any, block: str = ROLES.controller, *, at: Any = None, **options: Any) -> float:
    """The sample period of `block` from which on the loop is unstable, in seconds.

    As with `clock=`, the block's outputs are held and its states advance by forward Euler. Whatever is
    sampled already takes the same period. The result is 0 if even a short period is not stable.
    """
    loop = Loop(bd, **options)
    inside, point = loop.known(block), locate(loop, at)
    read = {s for node in loop.nodes.values() if node.path not in inside for s in node.sources.values()}
    outputs = [
        e for e in loop.vector_field.shapes if e.kind == "signal" and e.path in inside and e[1:] in read
    ]
    linear = Linear(point, sampled=[entry for entry in outputs if entry not in point.fixed])
    for entry, role in zip(linear.variables, linear.roles, strict=True):
        if role.kind in ("step", "stock"):
            raise ModelError(
                f"{loop.nodes[entry.path].title} has an update that is written for its own period"
            )
    if len({role.clock for role in linear.roles} - {None}) > 1:
        raise ModelError("longest_period needs a loop with at most one clock")
    pairs = zip(linear.variables, linear.roles, strict=True)
    kinds = ["euler" if role.kind == "flows" and within(e.path, block) else role.kind for e, role in pairs]
    before = np.array([role.clock.period if role.clock else 0.0 for role in linear.roles])
    pieces = disagreement(linear)

    def poles(period: float) -> Poles:
        roles = [Role(kind, None if kind == "flows" else Clock(period)) for kind in kinds]
        models = []
        for stack in pieces.stacks:
            index, same = linear.index[stack.rows], np.eye(len(stack.rows))
            old, stepped = before[index, None], (np.array(kinds) == "euler")[index, None]
            rates = (stack.matrices - same * (old > 0)) / np.where(old > 0, old, 1)
            matrices = np.where(stepped, same + period * rates, stack.matrices)
            models.append(linear.realised(stack._replace(matrices=matrices), roles=roles))
        return Poles.of(models).without_origin(pieces.drifting)

    intact = deciding_poles(Linear(point))
    shortest = 0.01 / (intact.scale or 1.0)
    if poles(shortest).verdict != "stable":
        return 0.0
    # A resonance at half the sample rate meets its own alias, and may be unstable only just there.
    return first_loss(poles, shortest, FAR * shortest, np.pi / resonances(intact.s, RESONANCES)) or math.inf
