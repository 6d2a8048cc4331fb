"""Which way the signals flow, and which wires come back."""

from collections.abc import Collection, Hashable, Iterable

import networkx as nx
import pygraphviz

from covey.drawing.pen import Point


def forward(keys: Iterable[Hashable], wires: Iterable[tuple], sums: Collection[Hashable] = ()) -> nx.DiGraph:
    """The blocks with few wires taken out, so that no loop is left.

    A loop closes after its plant if it has one, and else by preference at one of the `sums`.
    """
    graph = nx.DiGraph()
    graph.add_nodes_from(keys)
    graph.add_edges_from((tail, head) for tail, head in wires if tail != head)
    if "plant" in graph:
        graph.remove_edges_from([("plant", key) for key in nx.ancestors(graph, "plant")])
    for members in [members for members in nx.strongly_connected_components(graph) if len(members) > 1]:
        loop = nx.DiGraph([edge for edge in graph.edges if members.issuperset(edge)])
        starts = [key for key in graph if key in members]
        starts.sort(key=lambda key: (key not in sums, members.issuperset(graph.pred[key])))
        choices = (_closing(loop, start) for start in starts)
        graph.remove_edges_from(min(choices, key=lambda closing: len({tail for tail, _ in closing})))
    return graph


def _closing(loop: nx.DiGraph, start: Hashable) -> list[tuple]:
    finished = {key: order for order, key in enumerate(nx.dfs_postorder_nodes(loop, start))}
    return [(tail, head) for tail, head in loop.edges if finished[tail] < finished[head]]


def layered(nodes: Iterable[Hashable], edges: Iterable[tuple], **ranks: Collection) -> dict[Hashable, Point]:
    """Where Graphviz's layered layout puts each node. `ranks` are its "source" and "sink"."""
    numbers = {node: number for number, node in enumerate(nodes)}
    graph = pygraphviz.AGraph(directed=True, rankdir="LR", splines="none", mclimit=4)
    graph.add_nodes_from(numbers.values(), shape="point", label="")
    graph.add_edges_from((numbers[tail], numbers[head]) for tail, head in edges)
    for rank, members in ranks.items():
        graph.add_subgraph([numbers[node] for node in members], name=rank, rank=rank)
    graph.layout("dot")
    places = (graph.get_node(number).attr["pos"].split(",") for number in numbers.values())
    return {node: (float(x), float(y)) for node, (x, y) in zip(numbers, places, strict=True)}
