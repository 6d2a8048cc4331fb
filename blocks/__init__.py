"""Leaf blocks. A team is one block: its signals have one row per agent."""

from covey.blocks.arithmetic import DeadZone, TeamGain, TeamIntegrator, TeamProduct, TeamSign, TeamSum
from covey.blocks.controllers import ConsensusPD
from covey.blocks.coupling import FixedMode, FixedOffsets, FormationError, GraphCoupling, Split
from covey.blocks.disturbances import SinusoidalDisturbance
from covey.blocks.leaders import VanDerPolLeader
from covey.blocks.plants import TwoLinkArm
from covey.blocks.rise import AdaptiveGain, FilteredError
from covey.blocks.three_layer import ThreeLayerNetwork
