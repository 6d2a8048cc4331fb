"""All that is particular to XLA, and to the experimental parts of JAX.

XLA's CPU back end runs each fused operation as a separate task, which costs more than the
arithmetic of a small team. It has a mode for small loops without that cost; here we ask for it.
Any of these interfaces may be missing from a release of JAX. covey is then slower, and still right.
"""

from __future__ import annotations

import contextlib
import importlib
import math
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.errors import ModelError
from covey.engine.identity import jaxprs

ONCE, USUAL, HOT = 0, 2, 3  # LLVM's levels; -O3 takes 50% longer to compile, and helps few programs
LARGEST_ARRAY = 40_000  # with larger arrays, separate tasks are faster, as they use several cores

# A single kernel cannot call LAPACK, sort, scatter or call back, so only what is listed here may enter it.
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


# The YNNPACK kernels that this turns off are slower than plain loops on a team's short axes.
PLAIN_LOOPS = {"xla_cpu_experimental_ynn_fusion_type": ""}
SERIALIZER = "jax.experimental.serialize_executable"

_process = SimpleNamespace(has_threads=False, lost_threads=False, cache_hits=0)


def _optional(module: str, name: str) -> Any:
    """An experimental function of JAX, or None if this release lacks it."""
    try:
        return getattr(importlib.import_module(module), name, None)
    except ImportError:
        return None


def compile_at(lowered: Any, level: int = USUAL) -> Any:
    """Compile at one of LLVM's optimisation levels, with as many of our options as this XLA knows."""
    at_level = {"xla_backend_optimization_level": level}
    for options in (at_level | PLAIN_LOOPS, at_level) if jax.default_backend() == "cpu" else ():
        with contextlib.suppress(jax.errors.JaxRuntimeError):  # any other fault is raised again below
            return lowered.compile(options)
    return lowered.compile()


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
    annotate = _optional("jax.experimental.xla_metadata", "set_xla_metadata")
    if not annotate or jax.default_backend() != "cpu" or obstacles(anchored.trace(operands).jaxpr):
        return result
    return annotate(result, xla_cpu_small_call="true", inlineable="false")


def obstacles(traced: Any) -> set[str]:
    """The operations that keep a program from being one kernel."""
    equations = [eqn for jaxpr in jaxprs(traced) for eqn in jaxpr.eqns]
    found = {eqn.primitive.name for eqn in equations} - PRIMITIVES
    # These operations pass on the buffers of samples, whose size does not count.
    moving = {"while", "scan", "cond", "jit", "dynamic_update_slice", "broadcast_in_dim"}
    sizes = [
        math.prod(v.aval.shape) for eqn in equations if eqn.primitive.name not in moving for v in eqn.outvars
    ]
    return found | ({"a large array"} if max(sizes, default=0) > LARGEST_ARRAY else set())


def serialized(program: jax.stages.Compiled) -> Any:
    """A program as data to pickle. Raises an error where JAX cannot do that."""
    return importlib.import_module(SERIALIZER).serialize(program)


def deserialized(data: Any) -> jax.stages.Compiled:
    """The program that `serialized` turned into this data."""
    if b"lapack_" in data[0] or jax.default_backend() != "cpu":
        # jaxlib loads its linear algebra only when it lowers such a call, and crashes without it.
        jax.jit(jnp.linalg.inv).lower(np.eye(2))
    return importlib.import_module(SERIALIZER).deserialize_and_load(*data, None, jax.devices()[:1])


def jax_cache_hits() -> int:
    """How many programs JAX has read from its own disk cache. Serialising one of them drops its code."""
    return _process.cache_hits


def _count_hit(event: str, **details: Any) -> None:
    _process.cache_hits += event == "/jax/compilation_cache/cache_hits"


def require_threads() -> None:
    """Refuse to run in a fork, which has none of XLA's threads and would wait for them for ever."""
    if _process.lost_threads:
        raise ModelError(
            "covey cannot run in a process that was forked after JAX had started. Use covey.sweep, threads, "
            'or multiprocessing.get_context("spawn")'
        )


def _note_fork() -> None:
    _process.lost_threads = _process.has_threads


def _note_threads() -> None:
    # The parent asks, since the child could inherit JAX's lock from a thread that holds it.
    has_started = _optional("jax._src.xla_bridge", "backends_are_initialized")
    _process.has_threads = not has_started or has_started()


jax.monitoring.register_event_listener(_count_hit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_threads, after_in_child=_note_fork)
