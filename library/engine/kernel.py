"""Compiles a small loop as one machine function.

XLA's CPU back end runs each fused operation as a separate task, which costs more than the
arithmetic of a small team. It has a mode for small loops without that cost; here we ask for it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

from covey.engine.identity import jaxprs

ONCE, USUAL, HOT = 0, 2, 3  # LLVM's levels; 3 compiles half as long again, and helps few programs
LARGEST_ARRAY = 40_000  # beyond this, tasks pay for themselves by using several cores

# That mode cannot call LAPACK, sort, scatter or call back, so only what is listed here may enter it.
PRIMITIVES = frozenset(
    """
    abs acos acosh add add_any and argmax argmin asin asinh atan atan2 atanh bitcast_convert_type
    broadcast_in_dim cbrt ceil clamp closed_call concatenate cond convert_element_type copy cos cosh
    custom_jvp_call custom_linear_solve div dot_general dynamic_slice dynamic_update_slice eq erf erf_inv
    exp exp2 expm1 floor
    gather ge gt integer_pow iota is_finite jit le log log1p logistic lt max min mul ne neg not or pad pow
    random_bits random_fold_in random_seed random_split random_unwrap random_wrap reduce_and reduce_max
    reduce_min reduce_or reduce_prod reduce_sum rem reshape rev round rsqrt scan select_n shift_left
    shift_right_logical sign sin sinh slice split sqrt square squeeze stack stop_gradient sub tan tanh
    threefry2x32 tile transpose unstack while xor
    """.split()  # noqa: SIM905
)


def compile_at(lowered: Any, level: int = USUAL) -> Any:
    # The YNNPACK kernels that this turns off are slower than plain loops on a team's short axes.
    options = {"xla_backend_optimization_level": level, "xla_cpu_experimental_ynn_fusion_type": ""}
    return lowered.compile(options if jax.default_backend() == "cpu" else None)


def as_one_kernel(function: Callable[..., Any], *args: Any) -> tuple[Any, Any]:
    """`function(*args)` within a trace, as one kernel if it is small and simple enough.

    Also gives an anchor, which the program must return: XLA aborts on a kernel with an operand
    that turns out to be unused, so the anchor uses each one.
    """
    leaves, layout = jax.tree.flatten(args)

    @jax.jit
    def anchored(operands: list[Any]) -> tuple[Any, Any]:
        given = iter(operands)
        whole = [next(given) if leaf.size else jnp.zeros(leaf.shape, leaf.dtype) for leaf in leaves]
        return function(*jax.tree.unflatten(layout, whole)), sum(
            leaf.ravel()[0].astype(float) for leaf in operands
        )

    operands = [leaf for leaf in leaves if leaf.size]
    result = anchored(operands)
    if jax.default_backend() != "cpu" or obstacles(anchored.trace(operands).jaxpr):
        return result
    return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")


def obstacles(traced: Any) -> set[str]:
    """The operations that keep a program from being one kernel."""
    equations = [eqn for jaxpr in jaxprs(traced) for eqn in jaxpr.eqns]
    found = {eqn.primitive.name for eqn in equations} - PRIMITIVES
    moving = {
        "while",
        "scan",
        "cond",
        "jit",
        "dynamic_update_slice",
        "broadcast_in_dim",
    }  # the output buffers
    sizes = [
        math.prod(v.aval.shape) for eqn in equations if eqn.primitive.name not in moving for v in eqn.outvars
    ]
    return found | ({"a large array"} if max(sizes, default=0) > LARGEST_ARRAY else set())
