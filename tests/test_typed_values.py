"""Values with labels, and parameters that a subsystem hands on."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import covey
from covey import blocks, diagrams
from covey.hierarchy.elaboration import elaborate

LABELS = [*"cab"]
ADJACENCY = pd.DataFrame([[0, 0, 0], [1, 0, 0], [0, 2, 0]], LABELS, LABELS)
GRAPH = covey.Graph(ADJACENCY, {"c": 1})
STARTS = pd.DataFrame([[1, 10], [2, 20], [3, 30]], [*"abc"], [*"xy"])
GAINS = pd.Series([1, 2, 3], [*"abc"])
ERRORS = np.array([[3, 30], [-2, -20], [2, 20]])  # H·p0, for c, a and b


def loop(controller=None, offsets=None):
    plant, leader = blocks.DoubleIntegrator(p0=STARTS), blocks.ConstantLeader()
    return diagrams.formation(GRAPH, offsets, plant, controller or blocks.ConsensusPD(GAINS, 1), leader, None)


def start(bd, **params):
    return covey.simulate(bd, 0.01, params=params).isel(time=0)


@pytest.mark.parametrize(
    "copied", [lambda bd: bd, covey.Diagram.copy, lambda bd: pickle.loads(pickle.dumps(bd))]
)
def test_rows_go_to_the_agents_that_they_name(copied):
    run = start(copied(loop()))
    np.testing.assert_allclose(run["u"], -ERRORS * [[3], [1], [2]])
    np.testing.assert_array_equal(run["p"].sel(agent="a"), [1, 10])


def test_offsets_and_data_arrays_are_aligned_too():
    moved = xr.DataArray(STARTS.values.T + 1, {"agent": [*"abc"]}, ("axis", "agent"))
    run = start(loop(offsets=STARTS), **{"plant.p0": moved})
    np.testing.assert_allclose(run["e"], [[1, 1], [0, 0], [0, 0]])


def test_rows_that_name_no_agent_stay_in_place():
    run = start(loop(), **{"plant.p0": STARTS.reset_index(drop=True)})
    np.testing.assert_array_equal(run["p"], STARTS)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (STARTS.rename({"c": "z"}), "no agent 'z'"),
        (STARTS.rename({"c": "a"}), "twice"),
        (STARTS.T, "columns"),
        (STARTS.loc[["a"]], r"names the agents \['a'\]"),
    ],
)
def test_wrong_labels_are_refused(value, message):
    with pytest.raises(covey.ModelError, match=f"plant.p0: .*{message}"):
        start(loop(), **{"plant.p0": value})


def test_a_gain_for_some_agents_is_not_taken_for_all():
    for some in (["a"], ["a", "b"]):
        with pytest.raises(covey.ModelError, match="kp: it names the agents"):
            start(loop(), **{"controller.kp": GAINS[some]})


def test_each_plant_of_a_mixed_team_takes_the_labels_of_its_own_agents():
    arms, mass = blocks.TwoLinkArm(p0=STARTS.loc[["b", "c"]]), blocks.DoubleIntegrator(STARTS.loc[["a"]])
    bd = loop().replace("plant", blocks.MixedTeam(["arm", "mass", "arm"], arm=arms, mass=mass)).copy()
    np.testing.assert_array_equal(start(bd)["p"], STARTS.loc[LABELS])
    for path, value in {
        "arm.m2": GAINS[["a", "b"]],
        "mass.p0": STARTS.loc[["b"]],
        "arm.m1": GAINS[["c"]],
    }.items():
        with pytest.raises(covey.ModelError, match=f"{path}: it names the agents .* Expected the labels"):
            start(bd, **{f"plant.{path}": value})


def test_a_graph_follows_the_labels_of_its_tables():
    graph = covey.Graph(ADJACENCY, {"c": 1}, labels=[*"abc"])
    np.testing.assert_array_equal(graph.adjacency.toarray(), [[0, 0, 1], [2, 0, 0], [0, 0, 0]])
    np.testing.assert_array_equal(GRAPH.per_link(ADJACENCY.loc[[*"abc"], [*"bca"]]), [1, 2, 0, 0, 0])
    pivoted = pd.DataFrame([[1, 0], [0, 3]], columns=[1, 0])
    np.testing.assert_array_equal(covey.Graph(pivoted).adjacency.toarray(), [[0, 1], [3, 0]])
    with pytest.raises(covey.ModelError, match="no agent 'z'"):
        covey.Graph(ADJACENCY, pd.Series([0, 0, 1], [*"abz"]))


def test_a_sweep_keeps_agents_apart():
    stack = xr.DataArray([STARTS, 2 * STARTS], {"agent": [*"abc"]}, ("case", "agent", "axis"))
    runs = covey.sweep(loop(), 0.01, over={"plant.p0": stack})
    np.testing.assert_array_equal(runs["p"].sel(agent="a", time=0), [[1, 10], [2, 20]])
    graphs = [GRAPH, covey.Graph(ADJACENCY, {"c": 1}, [*"abc"])]
    runs = covey.sweep(loop(), 0.01, over={"graph": graphs}, params={"plant.p0": stack[0]})
    np.testing.assert_array_equal(runs["p"].sel(agent="a", time=0), [[1, 10], [1, 10]])


def around(inside, k):
    class Law(covey.Subsystem):
        inputs, outputs = {"coupled": ""}, {"u": ""}
        gain = covey.parameter(k)

        def build(self, bd):
            bd.add("law", inside(self.gain, bd))
            bd.connect("law", "u")

    return Law()


@pytest.mark.parametrize(
    "gains",
    [lambda k: k, lambda k: [k[0], 2 * k[0], k[2]], lambda k: np.sqrt(np.array([1, 2, 3]) * abs(k))],
)
def test_a_child_reads_a_bound_value_as_it_reads_a_given_one(gains):
    bd = loop(around(lambda k, bd: blocks.ConsensusPD(gains(k), 1), [1, 2, 3]))
    np.testing.assert_allclose(start(bd)["u"], -ERRORS * [[1], [2], [3]])


@pytest.mark.parametrize(
    ("inside", "message"),
    [
        (lambda k, bd: blocks.ConsensusPD(1 if k == 2 else 5, 1), "no value while wiring"),
        (lambda k, bd: blocks.ConsensusPD(max(k, 5), 1), "no value while wiring"),
        (lambda k, bd: blocks.ConsensusPD(float(k), 1), "no value while wiring"),
    ],
)
def test_branching_on_a_parameter_is_refused(inside, message):
    with pytest.raises(covey.ModelError, match=message):
        around(inside, 2.0)


def test_a_stock_block_cannot_follow_a_parameter():
    with pytest.raises(covey.ModelError, match="TeamGain"):
        around(lambda k, bd: bd.GAIN(k), 2.0)


@pytest.mark.parametrize(
    ("body", "message"), [({"outputs": {"u": ""}}, "observe"), ({"inputs": ["e"]}, "dict")]
)
def test_a_block_that_is_badly_declared_is_refused(body, message):
    with pytest.raises(covey.ModelError, match=message):
        type("Law", (covey.FunctionBlock,), body)()


def test_linear_agents_take_the_default_leader_and_offsets():
    plant = blocks.LinearAgents([[0, 1], [0, 0]], [0, 1], x0=[[1, 0], [2, 0], [3, 0]])
    twin = blocks.DoubleIntegrator(p0=[1, 2, 3])
    runs = [
        start(diagrams.formation(GRAPH, plant=p, controller=blocks.ConsensusPD(2, 1))) for p in (plant, twin)
    ]
    np.testing.assert_allclose(runs[0]["u"], runs[1]["u"])


@pytest.mark.parametrize(
    "graph",
    [
        lambda: covey.Graph.from_edges({(1, 2): 3, (2, 3): 4}, [1, 0, 0]),
        lambda: covey.Graph.from_edges(
            pd.DataFrame({"weight": [3, 4], "target": [2, 3], "source": [1, 2]}), {1: 1}
        ),
        lambda: covey.Graph(
            pd.DataFrame([[0, 0, 0], [0, 0, 3], [0, 4, 0]], [1, 2, 3], [*"321"]),
            pd.DataFrame([[0, 0, 1]], columns=[3, 2, 1]),
        ),
        lambda: covey.Graph(np.diag(np.float32([3, 4]), -1), [True, False, False], np.array([[1], [2], [3]])),
    ],
)
def test_a_graph_keeps_the_names_and_weights_of_its_source(graph):
    assert graph().labels == (1, 2, 3)
    np.testing.assert_array_equal(graph().H.toarray(), [[1, 0, 0], [-3, 3, 0], [0, -4, 4]])


def test_one_row_of_a_table_goes_to_the_agents_that_its_columns_name():
    bd = loop().replace("plant", blocks.TwoLinkArm(m1=GAINS.to_frame().T))
    np.testing.assert_array_equal(elaborate(bd).values["plant.m1"], [[3], [1], [2]])


@pytest.mark.parametrize(
    ("message", "build"),
    [
        ("each of kp, kd at most once", lambda: blocks.ConsensusPD(1, 2, 3)),
        ("Every: expected at least 1", lambda: covey.Every(0)),
        ("Every: expected a whole number", lambda: covey.Every(1.5)),
        ("clock: expected one positive number", lambda: blocks.TeamGain(clock=(1, 0, 0))),
        ("period: expected one positive number", lambda: covey.Diagram(period=True)),
        ("got nan at index", lambda: blocks.TeamGain(np.ma.masked_array([1, 2], [0, 1]))),
        ("the two sizes", lambda: blocks.ThreeLayerNetwork(hidden=5)),
        ("kinds: expected a list", lambda: blocks.MixedTeam({"a"}, a=blocks.DoubleIntegrator())),
        ("labels: expected a list of 3", lambda: covey.Graph(ADJACENCY.values, labels=3)),
        ("seed: expected at least 0", lambda: covey.Graph.random(3, seed=-1)),
        ("a constant is a TeamConstant", lambda: loop().add("gain", blocks.TeamGain(), u=3)),
        ("params: expected a dict", lambda: loop().set([("controller.kp", 1)])),
    ],
)
def test_values_that_would_be_misread_are_refused(message, build):
    with pytest.raises(covey.ModelError, match=message):
        build()


def test_a_diagram_shows_its_blocks_and_its_parameters():
    bd = loop(offsets=[[1, 2]])
    assert "plant" in bd and "actuator" not in bd
    np.testing.assert_array_equal(bd.offsets, [[1, 2]])
