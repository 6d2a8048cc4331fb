"""Runs with known numbers that need no simulation, and names that other formats would misread."""

import json
from xml.etree import ElementTree

import numpy as np
import xarray as xr

from covey.graph.graph import as_graph

NAMES = ["$a_1$ 5%", '<b> & "c"', "=1+1", "_it's", "Жζ", "a/b|c\\d"]


def run_on(graph, axes=2, samples=21):
    """Agents that close in on their places around a leader who moves in a straight line."""
    graph = as_graph(graph, "graph")
    time = np.linspace(0, 2, samples)
    places = 1.5 + np.sin(np.arange(graph.size * axes) ** 2).reshape(graph.size, axes)
    e, leader = np.exp(-time)[:, None, None] * places, np.outer(time, np.arange(1, axes + 1))
    links = {
        name: getattr(graph.links, name).tolist() for name in ("receivers", "senders", "weights", "pinning")
    }
    team, metres = ("time", "agent", "axis"), {"units": "m"}
    return xr.Dataset(
        {
            "p": (team, leader[:, None] + places + e, metres),
            "e": (team, e, metres),
            "leader_p": (("time", "axis"), leader, metres),
        },
        {"time": ("time", time, {"units": "s"}), "agent": list(graph.labels)},
        {"seed": 3, "parameters": json.dumps({"values": {"graph": links | {"labels": graph.labels}}})},
    )


def sweep_of(run, factors, dim="seed"):
    return xr.concat([run * factor for factor in factors], dim).assign_coords({dim: range(len(factors))})


def svg_texts(svg):
    return ["".join(text.itertext()) for text in ElementTree.fromstring(svg).iterfind(".//{*}text")]
