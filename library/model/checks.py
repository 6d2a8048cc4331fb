"""Refuses a netlist in which a run would ignore something that its user wrote."""

from __future__ import annotations

from collections.abc import Iterator

from covey.core.component import EQUATIONS
from covey.core.errors import ModelError
from covey.model.netlist import Netlist
from covey.model.nodes import Node, Scope
from covey.model.roles import ROLES


def require_all_used(netlist: Netlist) -> None:
    for node in netlist.nodes.values():
        if not node.component.stock:
            _require_calls(node)
            _require_clock_for_key(node)
    for scope in netlist.scopes:
        if scope.component and scope.component.carries_messages:
            _require_listener(netlist, scope)


def _require_calls(node: Node) -> None:
    for equation, reason in _idle_equations(node):
        if node.component.has(equation):
            raise ModelError(f"{node.title}: its method {equation} would never be called, as {reason}")


def _idle_equations(node: Node) -> Iterator[tuple[str, str]]:
    """The equations that a block like this one is never asked for, each with the reason and the remedy."""
    block = node.component
    if block.has("sample"):
        for equation in ("observe", "update", "derivative"):
            yield equation, "sample gives both the outputs and the next states. Remove or rename one of them"
    if block.always_sampled:
        yield "next_break", "a sampled block switches only at its ticks"
    if block.any_timing:
        return
    if not block.states:
        for equation in ("initial", "derivative", "update"):
            yield equation, "the block has no states. Declare them with states = {name: description}"
    elif node.clock is None:
        remedy = "Give it clock=<period>, or set any_timing = True if it is meant to run with or without one"
        yield "update", f"the block has no clock. {remedy}"
        yield "sample", f"the block has no clock. {remedy}"
    elif block.always_sampled and block.has("update"):
        yield "derivative", "update gives the next states. Remove or rename one of them"


def _require_clock_for_key(node: Node) -> None:
    for equation in () if node.clock else ("observe", "sample", "derivative"):
        if "key" in node.component.arguments(equation):
            raise ModelError(
                f"{node.title}: its method {equation} asks for key, but without a clock it would draw the "
                "same numbers at all times. Give it clock=<period>, or draw once in initial"
            )


def _require_listener(netlist: Netlist, network: Scope) -> None:
    """A controller that feeds the plant back past the network is free of its delays and losses."""

    def read_by(node: Node) -> list[str]:
        return node.upstream() if node.component.stock else node.upstream(*EQUATIONS)

    heard = netlist.ancestors(netlist.inside(ROLES.controller), read_by)
    if not heard.isdisjoint(netlist.inside(ROLES.plant)) and heard.isdisjoint(netlist.inside(network.path)):
        raise ModelError(
            f"{network.path} has no effect, as the controller does not read it. Give the controller the "
            f"input {ROLES.coupled!r}, which passes through the network, or leave the network out"
        )
