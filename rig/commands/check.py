"""`rig check`: identify a bench's equipment and test its wiring."""

from dataclasses import asdict
from pathlib import Path

from rig.bench.catalogue import load_bench
from rig.errors import InputError
from rig.relay.registry import TableSource, load_table
from rig.results import BenchCheck, Verdict
from rig.settings import Settings


def check(
    bench: str | Path,
    *,
    table: TableSource | None = None,
    settings: Settings | None = None,
    arm: bool = False,
) -> BenchCheck:
    """Identify and test the equipment of `bench`, and return the findings as JSON values.

    `verdict` is "pass", "rig_error", or "inconclusive" if `arm` is required and not set. Raise RigError if
    equipment is unreachable or differs from the bench file.
    """
    description = load_bench(bench)
    if settings and table is None:
        raise InputError("--set changes a table. Give one with --table.")
    selected_table = None if table is None else load_table(table, settings)
    result = description.check_equipment(selected_table, arm)
    verdict: Verdict = "pass" if result.is_complete else "inconclusive"
    if any(finding.sound is False for finding in result.findings):
        verdict = "rig_error"
    identities, loop_delay_s = dict(result.identities), result.loop_delay_s
    if selected_table is None:
        identities.pop("table_crc", None)
    return {
        "bench": description.name,
        "verdict": verdict,
        "simulated": description.simulated,
        "identities": identities,
        "findings": [asdict(finding) for finding in result.findings],
        "loop_delay_us": loop_delay_s * 1e6 if loop_delay_s is not None and verdict == "pass" else None,
    }


def list_equipment() -> dict[str, list[str]]:
    """Return this computer's serial ports and the VISA resources that respond to a network search."""
    import pyvisa
    from serial.tools.list_ports import comports

    return {
        "serial ports": [f"{port.device}: {port.description}" for port in comports()],
        "VISA resources": list(pyvisa.ResourceManager("@py").list_resources()),
    }
