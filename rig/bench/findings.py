"""The results of testing a bench's equipment and wiring."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rig.errors import RigError


@dataclass(frozen=True)
class Finding:
    what: str
    #: True if correct, False for a fault, None if the bench cannot test it.
    sound: bool | None
    text: str


@dataclass(frozen=True)
class EquipmentCheck:
    """What `rig check` reports."""

    identities: Mapping[str, str]
    findings: Sequence[Finding]
    #: From the source's output to the sensor, excluding the relay's operate time, if the bench measures it.
    loop_delay_s: float | None = None
    #: False if tests were omitted because the bench was not armed.
    is_complete: bool = True


def raise_on_faults(*findings: Finding) -> None:
    """Raise RigError if any of `findings` is a fault."""
    if faults := [f"{finding.what}: {finding.text}." for finding in findings if finding.sound is False]:
        raise RigError("\n".join(faults))
