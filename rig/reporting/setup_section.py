"""Report sections on what was tested: each relay's settings, and the measuring chain before it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from rig.campaign.manifest import Role
from rig.campaign.measuring_effects import get_applied_bits, get_chain_provenance
from rig.events import get_input_unit
from rig.reporting import formatting
from rig.reporting.document import Block, DataTable, Heading, Section, Text
from rig.reporting.labels import format_label, format_value
from rig.reporting.report_data import ReportData
from rig.reporting.robustness_section import EFFECT_RANGES

ROLE_LABELS = {"relay": "Relay under test", "baseline": "Conventional relay"}


def tabulate_in_two_columns(
    header: tuple[str, str], pairs: Sequence[tuple[str, str]], caption: str = ""
) -> DataTable:
    """Return a table with the first half of `pairs` on its left and the second half on its right."""
    row_count = (len(pairs) + 1) // 2
    halves = zip_longest(pairs[:row_count], pairs[row_count:], fillvalue=("", ""))
    return DataTable(header * 2, [(*left, *right) for left, right in halves], caption, left_aligned=True)


def _build_relay_blocks(report_data: ReportData, role: Role) -> Iterator[Block]:
    relay, table = report_data.manifest.relays[role], report_data.run.read_table(role)
    settings: Mapping[str, Any] = relay.settings
    text = f"A {relay.kind}"
    if table:
        group = table.groups[relay.group]
        settings = {**table.settings, "confirm": group.confirm, "release": group.release or "latched"}
        if table.description.card.get("model") == "hand-set":
            text = "A conventional relay, compiled to a table"
        else:
            text = (
                f"A table of {formatting.pluralize_count(len(group.ensemble.trees), 'decision tree')} over "
                f"{formatting.pluralize_count(table.program.feature_count, 'feature')}"
            )
        text += f", in the setting group \u201c{table.group_names[relay.group]}\u201d"
    yield Heading(f"{ROLE_LABELS[role]}: {relay.name}")
    yield Text(f"{text}. Observed outputs: {', '.join(relay.bench.outputs)}.")
    if settings:
        pairs = [(format_label(name), format_value(value)) for name, value in settings.items()]
        yield tabulate_in_two_columns(("Setting", "Value"), pairs)
    else:
        yield Text("It has no settings that rig sets or reads back.")


def build_relay_section(report_data: ReportData) -> Section:
    roles = report_data.manifest.relays
    return Section(
        "Relay settings", [block for role in roles for block in _build_relay_blocks(report_data, role)]
    )


def _format_full_scales(full_scale: Mapping[str, float]) -> str:
    names_by_scale: dict[str, list[str]] = {}
    for name, value in full_scale.items():
        names_by_scale.setdefault(f"{format_value(value)} {get_input_unit(name)}".strip(), []).append(name)
    return "; ".join(f"{', '.join(names)}: {scale}" for scale, names in names_by_scale.items())


def _build_acquisition_blocks(report_data: ReportData) -> Iterator[Block]:
    rows = []
    for role, relay in report_data.manifest.relays.items():
        table = report_data.run.read_table(role)
        if acquisition := table.acquisition if table else relay.acquisition:
            bits = get_applied_bits(report_data.manifest, role, acquisition.bits)
            rows.append(
                (
                    relay.name,
                    f"{acquisition.rate_hz:g} Hz",
                    f"{bits} bits" if bits else "the device's own",
                    f"{acquisition.cutoff_hz:g} Hz",
                    _format_full_scales(acquisition.full_scale),
                )
            )
        else:
            yield Text(f"The {ROLE_LABELS[role].lower()} has its own input stage, which rig does not know.")
    if rows:
        header = ("Relay", "Sample rate", "Resolution", "Filter corner", "Full scale (primary, peak)")
        yield DataTable(header, rows, left_aligned=True)


def build_chain_section(report_data: ReportData) -> Section:
    blocks, chain = list(_build_acquisition_blocks(report_data)), get_chain_provenance(report_data.manifest)
    summary = report_data.summary
    effects = [
        (
            EFFECT_RANGES[name].format(**chain[name]),
            f"{100 * (figures['D']['n'] + figures['F']['n']) / summary['accuracy']['n']:.0f} %",
        )
        for name, figures in summary.get("effects", {}).items()
        if chain and summary["accuracy"]["n"]
    ]
    if effects:
        caption = "Each effect was drawn at random for each event, so a shot can have several."
        blocks.append(tabulate_in_two_columns(("Measuring error", "Shots"), effects, caption))
    elif summary["accuracy"]["n"]:
        blocks.append(Text("The measuring chain added no errors, such as spikes, skew or offsets."))
    return Section("Measuring chain", blocks)
