"""Leaf blocks. A team is one block: its signals have one row per agent."""

from typing import NoReturn

from covey.blocks.arithmetic import (
    DeadZone,
    TeamConstant,
    TeamGain,
    TeamIntegrator,
    TeamProduct,
    TeamSign,
    TeamSum,
)
from covey.blocks.control_actuation import Saturation, ZeroOrderHold
from covey.blocks.control_actuators import Actuator, Shortfall
from covey.blocks.control_baselines import CooperativeAdaptive, RbfAdaptive
from covey.blocks.control_gains import ConsensusGain, GainFeedback
from covey.blocks.control_linear import ConsensusPD, ConsensusPID
from covey.blocks.control_neural_network import ThreeLayerNetwork
from covey.blocks.control_rise import AdaptiveGain, FilteredError
from covey.blocks.control_systems import SystemController, SystemPlant, TeamSystem
from covey.blocks.coupling import FixedMode, FixedOffsets, FormationError, GraphCoupling, Split
from covey.blocks.delays import Arrival, History, Interpolation
from covey.blocks.disturbances import DisturbanceRows, SinusoidalDisturbance
from covey.blocks.leaders import ConstantLeader, VanDerPolLeader
from covey.blocks.mpc_deadline import DeadlinePlan, MatchingGains
from covey.blocks.mpc_expected_cost import ExpectedCost
from covey.blocks.mpc_forecast import Forecast
from covey.blocks.mpc_grid_search import GridSearch, GridStep
from covey.blocks.mpc_predictors import PredictorBlock, RolloutCost
from covey.blocks.mpc_random_search import RandomSearch, Selection, Shortlist, StopCriterion, StoredGain
from covey.blocks.mpc_surrogates import CascadeNet, ElmanNet, FeedforwardNet, FitNet, SurrogateBlock
from covey.blocks.mpc_training_data import LogTargets, RecentExamples
from covey.blocks.network import (
    Broadcast,
    EventTrigger,
    LinkDifference,
    LinkSum,
    MeasurementNoise,
    PacketLoss,
    Quantiser,
)
from covey.blocks.plants_basic import AffinePlant, DoubleIntegrator, SingleIntegrator, TwoLinkArm
from covey.blocks.plants_linear import LinearAgents, LinearLeader
from covey.blocks.plants_nested import MixedTeam, PlantLeader
from covey.blocks.plants_vehicles import Quadrotor, ThirdOrderVehicle, Unicycle
from covey.blocks.schedules import ModeSchedule
from covey.blocks.switching import MarkovChain, ModeSequence
from covey.blocks.trajectories import FunctionLeader, MovingOffsets
from covey.core.errors import unknown

__all__ = [
    "Actuator",
    "AdaptiveGain",
    "AffinePlant",
    "Arrival",
    "Broadcast",
    "CascadeNet",
    "ConsensusGain",
    "ConsensusPD",
    "ConsensusPID",
    "ConstantLeader",
    "CooperativeAdaptive",
    "DeadZone",
    "DeadlinePlan",
    "DisturbanceRows",
    "DoubleIntegrator",
    "ElmanNet",
    "EventTrigger",
    "ExpectedCost",
    "FeedforwardNet",
    "FilteredError",
    "FitNet",
    "FixedMode",
    "FixedOffsets",
    "Forecast",
    "FormationError",
    "FunctionLeader",
    "GainFeedback",
    "GraphCoupling",
    "GridSearch",
    "GridStep",
    "History",
    "Interpolation",
    "LinearAgents",
    "LinearLeader",
    "LinkDifference",
    "LinkSum",
    "LogTargets",
    "MarkovChain",
    "MatchingGains",
    "MeasurementNoise",
    "MixedTeam",
    "ModeSchedule",
    "ModeSequence",
    "MovingOffsets",
    "PacketLoss",
    "PlantLeader",
    "PredictorBlock",
    "Quadrotor",
    "Quantiser",
    "RandomSearch",
    "RbfAdaptive",
    "RecentExamples",
    "RolloutCost",
    "Saturation",
    "Selection",
    "Shortfall",
    "Shortlist",
    "SingleIntegrator",
    "SinusoidalDisturbance",
    "Split",
    "StopCriterion",
    "StoredGain",
    "SurrogateBlock",
    "SystemController",
    "SystemPlant",
    "TeamConstant",
    "TeamGain",
    "TeamIntegrator",
    "TeamProduct",
    "TeamSign",
    "TeamSum",
    "TeamSystem",
    "ThirdOrderVehicle",
    "ThreeLayerNetwork",
    "TwoLinkArm",
    "Unicycle",
    "VanDerPolLeader",
    "ZeroOrderHold",
]


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(str(unknown("name", name, __all__, __name__)))
