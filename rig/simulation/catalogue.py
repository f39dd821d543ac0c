"""Every element, by the `type` that a study gives it."""

from rig.simulation.cvt import Cvt
from rig.simulation.element import Element
from rig.simulation.elements import Breaker, Ct, Fault, Load, Ramp, Source, Transformer, TurnFault, Vt
from rig.simulation.lines import BrokenConductor, Cable, Coupling, Line
from rig.simulation.machines import Inverter, Motor, PowerSwing
from rig.simulation.meter_failures import OpenCt, VtFuseFailure
from rig.simulation.shunts import Capacitor, NeutralEarthing
from rig.simulation.three_winding import ThreeWindingTransformer

ELEMENTS: dict[str, type[Element]] = {
    "source": Source,
    "line": Line,
    "cable": Cable,
    "coupling": Coupling,
    "transformer": Transformer,
    "three_winding_transformer": ThreeWindingTransformer,
    "load": Load,
    "capacitor": Capacitor,
    "neutral_earthing": NeutralEarthing,
    "motor": Motor,
    "inverter": Inverter,
    "breaker": Breaker,
    "fault": Fault,
    "turn_fault": TurnFault,
    "broken_conductor": BrokenConductor,
    "ramp": Ramp,
    "power_swing": PowerSwing,
    "ct": Ct,
    "vt": Vt,
    "cvt": Cvt,
    "open_ct": OpenCt,
    "vt_fuse_failure": VtFuseFailure,
}
