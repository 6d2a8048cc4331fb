"""Which signals a run records, and the Dataset that holds them."""

from __future__ import annotations

import functools
import hashlib
import json
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import bdsim
import numpy as np
import xarray as xr

from covey.core.component import Port
from covey.core.parameters import Configurable
from covey.engine.outcome import Failure, Outcome
from covey.graph.graph import Graph
from covey.model.netlist import Netlist
from covey.model.nodes import Source, join
from covey.model.roles import ROLES

Recording = dict[str, tuple[Source, Port]]
RESERVED = "time", "status", "run"  # the last two by sweeps
LISTED_VALUES = 100_000  # a larger parameter is noted by its shape and digest


def choose_signals(netlist: Netlist, record: Iterable[str], signals: Iterable[str] | None) -> Recording:
    """`signals`, or else what the diagram exposes and its scopes show, and `record` besides."""
    usual = dict(netlist.outputs)
    for node in netlist.nodes.values():
        if node.traces:
            for name, source in zip(node.traces, node.sources.values(), strict=True):
                usual[name if name not in usual else f"{node.path}.{name}"] = (
                    source,
                    netlist.declaration(source),
                )
    named = [
        name for names in (signals or (), record) for name in ([names] if isinstance(names, str) else names)
    ]
    if signals is None and not usual:
        for path, child in netlist.top.children.items():
            named += [path] if len(child.outputs) == 1 else [f"{path}.{port}" for port in child.outputs]
    chosen = usual if signals is None else {}
    for name in named:
        source = usual[name][0] if name in usual else netlist.find(name)
        chosen[name.replace("/", ".")] = usual.get(name) or (source, netlist.declaration(source))
    return {f"{name}.signal" if name in RESERVED else name: entry for name, entry in chosen.items()}


def first_failure(recording: Recording, outcome: Outcome, dt: float) -> Outcome:
    """The outcome cut short at its first sample that is not finite, which the states may not show."""
    if outcome.is_finite:
        return outcome
    columns, failure = outcome.columns, outcome.failure
    for index, (source, _) in enumerate(recording.values()):
        if (
            columns
            and not np.isfinite(columns[index].sum())
            and not (finite := np.isfinite(columns[index])).all()
        ):
            sample = int(np.argmin(finite.reshape(len(finite), -1).all(axis=1)))
            columns = [column[:sample] for column in columns]
            failure = Failure(True, sample * dt, source[0] if isinstance(source, tuple) else "")
    return outcome._replace(columns=columns, failure=failure)


def dataset(
    netlist: Netlist,
    recording: Recording,
    columns: Sequence[np.ndarray],
    dt: float,
    leading: tuple[str, ...] = (),
) -> xr.Dataset:
    """Samples as a Dataset. `leading` names the axes that come before time."""
    graph, lead = netlist.graph, len(leading) + 1
    sizes = {"agent": graph.size} if graph else {}
    variables: dict[Any, xr.Variable] = {}
    for (name, (source, port)), column in zip(recording.items(), columns, strict=False):
        if 0 in column.shape[lead:]:
            continue
        declared = port.dims
        if declared is None and isinstance(source, tuple):
            declared = netlist.axes(*source[:2], column.shape[lead:])
        dims, shape = _fit(name, declared or (), column.shape[lead:], sizes, recording)
        data = column.reshape(column.shape[:lead] + shape)
        if port.dtype is not float and isinstance(data, np.ndarray):
            data = np.nan_to_num(data, nan=-1).astype(port.dtype)
        attrs = {
            key: text
            for key, text in (("units", _unit(port.unit, netlist)), ("description", port.description))
            if text
        }
        variables[name] = xr.Variable(
            (*leading, "time", *dims), data, attrs, fastpath=isinstance(data, np.ndarray)
        )
    used = {dim for variable in variables.values() for dim in variable.dims}
    agents = (graph.labels if graph else range(1, sizes["agent"] + 1)) if "agent" in used else ()
    samples = columns[0].shape[lead - 1] if columns else 0
    coords = _coordinates(samples, dt, agents, "layer" in used and sizes["layer"] == 3).copy()
    # The public constructor copies each variable three times, which takes as long as a small team's run.
    return xr.Dataset._construct_direct(
        variables | dict(coords.variables), set(coords), indexes=dict(coords.xindexes)
    )


@functools.lru_cache(maxsize=4)
def _coordinates(samples: int, dt: float, agents: Sequence[Any], has_layers: bool) -> xr.Coordinates:
    # Rounded, so that run.sel(time=0.3) finds 3·0.1.
    times = np.round(np.arange(samples) * dt, 12 - int(np.log10(dt)))
    coords: dict[str, Any] = {"time": ("time", times, {"units": "s"})}
    coords |= {"agent": _labels(agents)} if agents else {}
    return xr.Coordinates(coords | ({"layer": ["V", "Z", "W"]} if has_layers else {}))


def _unit(unit: str, netlist: Netlist) -> str:
    """A unit such as "{p}" stands for the plant's own."""
    plant = netlist.top.children.get(ROLES.plant)
    return (
        getattr(plant and plant.component, "units", {}).get(unit[1:-1], "") if unit.startswith("{") else unit
    )


def _labels(labels: Sequence[Any]) -> np.ndarray:
    plain = all(isinstance(label, int | float | np.number) for label in labels)
    return np.array(labels if plain else [str(label) for label in labels])


def _fit(
    name: str, dims: tuple[str, ...], shape: tuple[int, ...], sizes: dict[str, int], taken: Iterable[str]
) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """Names for a signal's axes. One without a usual name of its length is named after the signal."""
    if len(shape) == len(dims) + 1 and shape[-1] == 1:
        shape = shape[:-1]  # one number per agent travels as a column
    elif len(dims) == 1 and not shape:
        shape = (1,)
    dims = dims if len(dims) == len(shape) else ("",) * len(shape)
    fitted = [
        dim if dim and dim not in taken and sizes.setdefault(dim, size) == size else f"{name}_{dim or axis}"
        for axis, (dim, size) in enumerate(zip(dims, shape, strict=True))
    ]
    return tuple(fitted), shape


def parameters_json(netlist: Netlist, swept: Iterable[str] = ()) -> str:
    """Every parameter and option of a run but those at or below `swept`, as text that netCDF can hold."""
    owners = [(scope.path, scope.settings) for scope in netlist.scopes]
    owners += [(path, node.component.settings) for path, node in netlist.nodes.items()]
    options = {
        join(path, name): value
        for path, settings in owners
        for name, value in settings.items()
        if isinstance(value, str | int | float)
    }
    kinds = {path: node.component.title for path, node in netlist.nodes.items()}
    varying = tuple(f"{path}." for path in swept)
    blocks, values = (
        {path: value for path, value in entries.items() if not f"{path}.".startswith(varying)}
        for entries in (kinds, {**options, **netlist.values})
    )
    pairs = ", ".join(f"{_dumps(path)}: {_value_json(value)}" for path, value in values.items())
    return f'{{"blocks": {_dumps(blocks)}, "values": {{{pairs}}}}}'


def _value_json(value: Any) -> str:
    """The digits of a team's arrays take as long to write as a short run takes, so the last are kept."""
    if isinstance(value, np.ndarray) and 16 < value.size <= LISTED_VALUES:
        return _array_json(value.tobytes(), value.dtype.str, value.shape)
    if isinstance(value, Graph):
        if value not in _GRAPH_JSON:
            _GRAPH_JSON[value] = _dumps(value)
        return _GRAPH_JSON[value]
    return _dumps(value)


@functools.lru_cache(maxsize=16)
def _array_json(data: bytes, dtype: str, shape: tuple[int, ...]) -> str:
    return _dumps(np.frombuffer(data, dtype).reshape(shape))


def _plain(value: Any) -> Any:
    if isinstance(value, Graph):
        edges = {name: getattr(value.links, name) for name in ("receivers", "senders", "weights", "pinning")}
        return edges | {"labels": _labels(value.labels)}
    if value.size > LISTED_VALUES:
        return {"shape": value.shape, "sha256": hashlib.sha256(value.tobytes()).hexdigest()}
    return value.tolist()


_dumps = json.JSONEncoder(default=_plain, ensure_ascii=False).encode
_GRAPH_JSON: weakref.WeakKeyDictionary[Graph, str] = weakref.WeakKeyDictionary()


def values_json(values: Mapping[str, Any]) -> str:
    """Values as text. A block is noted by its class and settings, and a function by its name."""

    def plain(value: Any) -> Any:
        if isinstance(value, Graph | np.ndarray | np.generic):
            return _plain(value)
        if isinstance(value, bdsim.Block):
            settings = value.settings if isinstance(value, Configurable) else value.parameters()
            return {"block": type(value).__name__, "values": settings}
        if hasattr(value, "__array__"):
            return np.asarray(value)
        return getattr(value, "__name__", None) or repr(value)

    return json.dumps(values, default=plain, ensure_ascii=False, skipkeys=True)
