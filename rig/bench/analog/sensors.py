"""The sensors of a bench as a group: they observe every wired output during one burst."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rig.bench.analog.contacts import Contact
from rig.bench.analog.drivers import Closing
from rig.bench.analog.drivers.interface import MultiContactSensor, TripSensor
from rig.events import OutputEdge

#: The first closing of each observed output, or None if it stayed open.
type Closings = dict[str, Closing | None]


@dataclass(frozen=True)
class Sensor:
    """A driver and the contacts that are wired to its instrument."""

    name: str
    driver: TripSensor
    contacts: Sequence[Contact]

    def find_closed_output(self) -> str | None:
        """Return the first output that is closed now, if any."""
        driver = self.driver
        states = driver.read_contacts() if isinstance(driver, MultiContactSensor) else [driver.is_closed()]
        return next(
            (contact.output for contact, state in zip(self.contacts, states, strict=True) if state), None
        )

    def arm_capture(self, window_s: float) -> None:
        self.driver.arm(window_s + self._max_delay_s)

    def read_closings(self, window_s: float) -> Closings:
        """Wait for `window_s`, and return the closings, corrected for each isolator's delay."""
        driver, window_s = self.driver, window_s + self._max_delay_s
        closings = (
            driver.watch_contacts(window_s)
            if isinstance(driver, MultiContactSensor)
            else [driver.watch(window_s)]
        )
        return {
            contact.output: closing and closing.shift_times(-contact.section.delay_s)
            for contact, closing in zip(self.contacts, closings, strict=True)
        }

    @property
    def _max_delay_s(self) -> float:
        return max(contact.section.delay_s for contact in self.contacts)


def iter_edges(first_closing: Closing | None) -> Iterator[OutputEdge]:
    """Yield the edges of a contact from `first_closing` on."""
    for closing in (first_closing, *first_closing.later_closings) if first_closing else ():
        yield OutputEdge(closing.at_s, closing.uncertainty_s, bounce_s=closing.bounce_s)
        if closing.opened_s is not None:
            yield OutputEdge(closing.opened_s, closing.uncertainty_s, is_rising=False)
