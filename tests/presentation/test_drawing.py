import itertools

import networkx as nx
import numpy as np
import pytest
from made_up import NAMES, svg_texts
from matplotlib.transforms import Bbox
from small import Decay, diagram

import covey
from covey import blocks, diagrams, drawing
from covey.bdsim_engine.runtime import quiet_runtime
from covey.drawing.layout import Layout, Net
from covey.drawing.pen import Pen
from covey.drawing.symbols import Box, Junction


@pytest.fixture
def pens(monkeypatch):
    """The pen of each finished drawing."""
    found, finish = [], Pen.finish
    monkeypatch.setattr(Pen, "finish", lambda pen, path: found.append(pen) or finish(pen, path))
    return found


def pid_loop():
    bd = quiet_runtime().blockdiagram()
    plant, error = bd.LTI_SISO([1], [1, 2, 1], name="motor"), bd.SUM("+-")
    pid, gain, scope = bd.PID(P=2, I=1, name="pid"), bd.GAIN(2.5), bd.SCOPE(nin=2)
    bd.connect(bd.STEP(1), error[0], scope[0])
    bd.connect(plant, error[1], scope[1])
    bd.connect(error, gain)
    bd.connect(gain, pid[0])
    bd.connect(plant, pid[1])
    bd.connect(pid, plant)
    return bd


def test_a_loop_shows_ports_and_shapes_but_no_recorders():
    texts = svg_texts(diagrams.formation()._repr_svg_())
    assert {"TwoLinkArm", "plant", "NeuralRise", "coupled", "u", "5×4", "5×2"} <= set(texts)
    assert not {"Split", "FilteredError"} & set(texts)
    assert "5×2" not in svg_texts(diagrams.formation().draw(shapes=False))


def test_neural_rise_reads_as_its_equation():
    texts = svg_texts(diagrams.NeuralRise().draw())
    assert {"k3 + k4", "k2", "sgn", "∫ dt", "×", "ζ = δ + k1·e (34)"} <= set(texts)
    assert [texts.count(mark) for mark in "Σ−+"] == [2, 4, 1]
    assert "5×1" in svg_texts(diagrams.formation()["controller"].draw())


def test_a_busy_level_lists_shared_signals_unless_all_wires_are_asked_for():
    listed, wired = (svg_texts(diagrams.NeuralMpc().draw(all_wires=choice)) for choice in (False, True))
    assert "also reads search" in listed
    assert not any("also reads" in text for text in wired)
    assert "same as predictor" in listed


def test_signals_flow_from_left_to_right(pens):
    diagrams.formation().draw()
    drawing.draw(pid_loop())
    for pen, chain in zip(
        pens,
        (["leader", "errors", "coupling", "controller", "plant"], ["Step", "Σ", "2.5", "pid", "motor"]),
        strict=True,
    ):
        x = {text.get_text(): text.get_position()[0] for text in reversed(pen.figure.texts)}
        assert np.all(np.diff([x[name] for name in chain]) > 0)


@pytest.mark.parametrize(
    "make",
    [
        diagrams.formation,
        diagrams.switching_consensus,
        lambda: diagrams.NeuralMpc(preset="published"),
        lambda: diagrams.Network(delay=0.1, loss=0.1, noise=0.1, threshold=0.1),
        pid_loop,
    ],
)
def test_no_text_overlaps_or_is_cut_off(make, pens):
    drawing.draw(make(), opened=True)
    figure = pens[0].figure
    boxes = [(t.get_text(), t.get_window_extent().padded(-1)) for t in figure.texts if t.get_text()]
    assert [(a, b) for (a, one), (b, other) in itertools.combinations(boxes, 2) if one.overlaps(other)] == []
    assert figure.bbox.count_contains(Bbox.union([box for _, box in boxes]).corners()) == 4


class Tracer:
    """A pen that keeps only the wires."""

    def __init__(self):
        self.segments, self.tips = [], []

    def line(self, *points):
        self.segments += [tuple(map(tuple, np.round(pair, 2))) for pair in itertools.pairwise(points)]

    def arrow(self, *points):
        self.line(*points)
        self.tips.append(tuple(np.round(points[-1], 2)))

    def __getattr__(self, name):
        return lambda *args, **kwargs: None


@pytest.mark.parametrize("seed", range(30))
def test_random_wiring_joins_exactly_the_ports_that_it_should(seed):
    """Follows the ink: lines that merely cross are not joined, and any that touch otherwise are."""
    draw, symbols = np.random.default_rng(seed), {}
    for key in range(draw.integers(1, 9)):
        inputs, outputs = ({f"{side}{i}": "" for i in range(draw.integers(1, 4))} for side in "uy")
        symbols[key] = (
            Junction("Σ", inputs, ["y"]) if draw.random() < 0.3 else Box(["block"], inputs, outputs, "")
        )
    sources = [(key, port) for key, symbol in symbols.items() for port in symbol.outputs]
    feeds = {
        (key, port): sources[draw.integers(len(sources))] for key in symbols for port in symbols[key].inputs
    }
    nets = [
        Net(source, [pin for pin in feeds if feeds[pin] == source], "")
        for source in sorted(set(feeds.values()))
    ]
    layout = Layout(symbols, nets)
    layout.paint(tracer := Tracer(), 0, 0)

    ink = nx.Graph(tracer.segments)
    for a, b in tracer.segments:
        assert a[0] == b[0] or a[1] == b[1]
        low, high = np.minimum(a, b), np.maximum(a, b)
        ink.add_edges_from((a, point) for point in list(ink) if ((low <= point) & (point <= high)).all())
        for key, symbol in symbols.items():
            middle, half = np.array([layout.x[key], layout.y[key]]), np.array(symbol.body) / 2 - 0.1
            assert not ((low < middle + half) & (high > middle - half)).all(), "a wire crosses a block"
    for source, targets, _ in nets:
        start = layout.x[source[0]] + symbols[source[0]].body[0] / 2, layout.level(source, "outputs")
        reached = nx.node_connected_component(
            ink, min(ink, key=lambda point: np.hypot(*np.subtract(point, start)))
        )
        ends = [
            min(
                symbols,
                key=lambda k: np.max(
                    np.abs(np.subtract(tip, (layout.x[k], layout.y[k]))) - np.divide(symbols[k].body, 2)
                ),
            )
            for tip in tracer.tips
            if tip in reached
        ]
        assert sorted(ends) == sorted(key for key, _ in targets)


def test_an_unfinished_diagram_marks_its_open_inputs(pens):
    diagram(gain=blocks.TeamGain(2), later=(blocks.TeamSign(), {"u": "absent.y"})).draw()
    assert [text.get_text() for text in pens[0].figure.texts if text.get_weight() == "bold"] == ["u", "u"]


def test_names_stay_plain_text():
    names = [name for name in NAMES if "/" not in name]
    assert set(names) <= set(svg_texts(diagram(**{name: Decay() for name in names}).draw()))


@pytest.mark.parametrize(("name", "start"), [("a.svg", b"<?xml"), ("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF")])
def test_formats_need_no_program(name, start, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    diagram(decay=Decay()).draw(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_the_networks_layers():
    texts = svg_texts(drawing.draw_network(diagrams.formation()))
    assert {"V", "Z", "W", "11×10 weights", "11×22 weights", "23×2 weights", "2 outputs"} <= set(texts)
    assert {"2 inputs", "10 hidden", "1 output"} <= set(svg_texts(drawing.draw_network([2, 10, 1])))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: diagrams.formation().draw(opened=["controler"]), "Did you mean 'controller'"),
        (lambda: diagram(decay=Decay()).draw("loop.jpg"), r"\.png, \.pdf, \.svg"),
        (lambda: covey.Diagram().draw(), "no blocks"),
        (lambda: drawing.draw(Decay()), "expected a diagram or a subsystem"),
        (lambda: diagram(**{f"d{i}": Decay() for i in range(501)}).draw(), "500 blocks"),
        (lambda: drawing.draw_network([3]), "two or more layers"),
        (lambda: drawing.draw_network(diagrams.formation(), block="plant"), "no chain"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(covey.ModelError, match=message):
        call()


def test_shapes_are_traced_once_for_each_size_of_team(monkeypatch):
    def ring(agents):
        plant, graph = blocks.DoubleIntegrator(p0=np.zeros((agents, 2))), covey.Graph.ring(agents, {1: 1})
        return diagrams.formation(graph, None, plant, blocks.ConsensusPD(1, 1), disturbance=None)

    assert all(f"{agents}×4" in svg_texts(ring(agents).draw()) for agents in (3, 6))
    monkeypatch.setattr("covey.drawing.schematic.Model", pytest.fail)
    assert "3×4" in svg_texts(ring(3).draw())


@pytest.mark.parametrize("name", ["Gain", "Sum", "Sign", "Split"])
def test_a_users_block_that_shares_a_stock_name_gets_a_plain_box(name):
    class Square(covey.FunctionBlock):
        inputs, outputs = {"u": "any signal"}, {"y": "its square"}

        def observe(self, u):
            return u**2

    Square.__name__ = name
    bd = diagram(one=blocks.TeamConstant(1.0), own=(Square(), {"u": "one"}))
    assert name in svg_texts(drawing.draw(bd, shapes=False))
