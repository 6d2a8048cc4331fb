"""The peers' scenarios as covey diagrams."""

import numpy as np
from formation_peers import Scenario
from scipy import sparse

import covey
from covey import blocks, diagrams


def diagram(scenario: Scenario) -> covey.Diagram:
    agents, degree = scenario.heard.shape
    edges = np.repeat(np.arange(agents), degree), scenario.heard.ravel()
    return diagrams.formation(
        graph=covey.Graph(sparse.coo_array((scenario.weights.ravel(), edges), (agents, agents)), scenario.pinning),
        plant=blocks.TwoLinkArm(p0=scenario.starts),
        controller=diagrams.NeuralRise(weights=scenario.network),
    )
