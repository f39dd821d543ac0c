"""The trip sensor: the state changes of GOOSE members, and the supervision of their publisher."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from open61850 import data, ethernet, goose

from rig.bench.iec61850.setup import Subscription
from rig.errors import RigError

_ST_NUM_MODULUS = 2**32
#: A redundant network delivers each message twice. This many are remembered to recognise the second.
_DUPLICATE_HISTORY = 16


class DisturbedShotError(RigError):
    """A frame was late or lost, so the shot is no evidence and must be repeated."""


@dataclass(frozen=True, slots=True)
class Message:
    received_s: float
    #: When its timeAllowedtoLive ends.
    expires_s: float
    st_num: int
    sq_num: int
    states: dict[str, bool]


class GooseMonitor:
    """Collects the messages of one control block. Any other frame is ignored, however malformed."""

    def __init__(self, subscription: Subscription) -> None:
        self.subscription = subscription
        self.messages: list[Message] = []
        self._recent_apdus: deque[bytes] = deque(maxlen=_DUPLICATE_HISTORY)

    def receive_frame(self, received_s: float, content: bytes) -> None:
        """Record the frame `content`. Raise RigError if it shows that the relay is configured otherwise."""
        subscription = self.subscription
        frame = ethernet.parse_frame(content, (ethernet.ETHERTYPE_GOOSE,))
        if not frame or frame.app_id != subscription.app_id or subscription.mac not in (None, frame.dst_mac):
            return
        try:
            pdu = goose.decode_goose_pdu(frame.apdu)
        except ValueError, OverflowError, RecursionError:
            return  # A lost state change shows in the counters of the next message.
        if pdu.gocb_ref != subscription.gocb_ref or frame.apdu in self._recent_apdus:
            return
        if pdu.nds_com:
            raise RigError(f"{subscription.gocb_ref}: has ndsCom set: it needs commissioning.")
        if subscription.conf_rev not in (None, pdu.conf_rev):
            raise RigError(
                f"{subscription.gocb_ref}: has confRev {pdu.conf_rev}, not {subscription.conf_rev}, so its "
                "members may have moved. Export the relay's SCL file again, or correct conf_rev."
            )
        states = {name: self._read_member(pdu.all_data, name) for name in subscription.members}
        expires_s = received_s + pdu.time_allowed_to_live / 1e3
        self._recent_apdus.append(frame.apdu)
        self.messages.append(Message(received_s, expires_s, pdu.st_num, pdu.sq_num, states))

    def _read_member(self, all_data: Sequence[Any], name: str) -> bool:
        indices = self.subscription.members[name]
        value: Any = data.StructureData(list(all_data))
        for index in indices:
            is_present = isinstance(value, data.StructureData) and index < len(value.members)
            value = value.members[index] if is_present else None
        if not isinstance(value, data.BoolData):
            raise RigError(
                f"{self.subscription.gocb_ref}: the member {list(indices)} of the output {name} is "
                f"{'missing' if value is None else repr(value)[:80]}, not a boolean."
            )
        return value.value

    def discard_history(self) -> None:
        del self.messages[:-1]

    def is_alive(self, time_s: float) -> bool:
        return bool(self.messages) and time_s <= self.messages[-1].expires_s

    def has_message_after(self, time_s: float) -> bool:
        return bool(self.messages) and self.messages[-1].received_s >= time_s

    def make_silence_error(self, detail: str) -> RigError:
        return RigError(
            f"{self.subscription.gocb_ref} (APPID 0x{self.subscription.app_id:04X}): GOOSE is silent: "
            f"{detail}. Check the cable, the VLAN, the addresses and that the relay publishes."
        )

    def read_changes(self, start_s: float, end_s: float) -> tuple[dict[str, bool], dict[str, list[float]]]:
        """Return each output's state at `start_s`, and the times up to `end_s` at which it changed.

        Raise RigError unless unbroken messages cover that interval. Only a message at or after `end_s` shows
        that no change was lost.
        """
        earlier_count = sum(message.received_s <= start_s for message in self.messages)
        if not earlier_count:
            raise self.make_silence_error("no message arrived before the shot")
        previous = first = self.messages[earlier_count - 1]
        changes: dict[str, list[float]] = {name: [] for name in first.states}
        for message in self.messages[earlier_count:]:
            if message.received_s > previous.expires_s:
                raise self.make_silence_error(
                    f"a message came {1e3 * (message.received_s - previous.received_s):.1f} ms after one "
                    f"with a timeAllowedtoLive of {1e3 * (previous.expires_s - previous.received_s):.0f} ms"
                )
            changed_names = [name for name, state in message.states.items() if state != previous.states[name]]
            step = (message.st_num - previous.st_num) % _ST_NUM_MODULUS
            if step > 1 or (changed_names and (step == 0 or message.sq_num)):
                raise DisturbedShotError(
                    f"{self.subscription.gocb_ref}: the first message of a state change was lost: stNum "
                    f"{previous.st_num} was followed by stNum {message.st_num} with sqNum {message.sq_num}"
                )
            for name in changed_names if message.received_s <= end_s else ():
                changes[name].append(message.received_s)
            if message.received_s >= end_s:
                return first.states, changes
            previous = message
        raise self.make_silence_error("no message followed the shot")
