"""The section of a run's report on what a C relay needs of the microcontroller."""

from collections.abc import Mapping
from typing import Any

from rig.relay.boards.nucleo import FLASH_BYTES, RAM_BYTES
from rig.reporting.document import DataTable, Section, Text
from rig.reporting.report_data import ReportData


def list_processor_rows(figures: Mapping[str, Any]) -> list[tuple[str, str, str, str]]:
    """Return each resource in the `processor` entry of `figures` with its use, limit and percentage."""
    usage = figures.get("processor")
    if not usage:
        return []
    from rig.bench.toolchain.relay_firmware import STACK_BYTES

    resources = (
        ("compute time", usage["compute_us"], usage["sample_period_us"], "\u00b5s"),
        ("flash", usage["flash_bytes"], FLASH_BYTES, "bytes"),
        ("static RAM", usage["static_ram_bytes"], RAM_BYTES - STACK_BYTES, "bytes"),
        ("peak stack", usage["stack_bytes"], STACK_BYTES, "bytes"),
    )
    return [
        (name, f"{round(used, 1):,} {unit}", f"{limit:,.0f} {unit}", f"{100 * used / limit:.1f} %")
        for name, used, limit, unit in resources
        if used is not None
    ]


def build_processor_section(report_data: ReportData) -> Section | None:
    rows = list_processor_rows(report_data.summary)
    if not rows:
        return None
    note = (
        "One sample's compute time is compared with the sample period. It and the stack are the largest "
        "in this run's shots; other inputs may need more. All figures include rig's firmware core."
    )
    return Section(
        "Processor resources", [DataTable(("Resource", "Used", "Available", "Use"), rows), Text(note)]
    )
