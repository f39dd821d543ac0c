"""Report sections on a run's scope, its failed attempts and its provenance."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.campaign import run_directory as files
from rig.campaign.manifest import RelayIdentity
from rig.campaign.measuring_effects import get_chain_provenance
from rig.campaign.statistics import compute_upper_bound
from rig.events import EFFECTS_PARAMETER
from rig.files import hash_file
from rig.relay.table import Table
from rig.reporting import formatting
from rig.reporting.document import Block, Bullets, DataTable, Heading, KeyValueTable, Section, Text
from rig.reporting.influence import has_value
from rig.reporting.labels import format_label, format_quantities
from rig.reporting.model_card import format_card_lines
from rig.reporting.report_data import ReportData
from rig.reporting.setup_section import ROLE_LABELS, tabulate_in_two_columns

_MAX_LISTED_PARAMETERS = 120
#: New labels for model card rows that could be mistaken for properties of this run.
_TRAINING_LABELS = {"Settings": "Settings in training", "Conventional relay": "Tuned in training"}


def _format_range(values: NDArray[Any]) -> str:
    distinct = np.unique(values[has_value(values)])
    if values.dtype.kind != "f":
        return formatting.truncate_text(", ".join(distinct[:30]), 60)
    extremes = [
        np.format_float_positional(extreme, 4, fractional=False, trim="-") for extreme in distinct[[0, -1]]
    ]
    return " to ".join(dict.fromkeys(extremes))


def _tabulate_parameter_ranges(report_data: ReportData) -> Iterator[Block]:
    shots = report_data.shots
    names = [
        name
        for name in report_data.manifest.parameters
        if name != EFFECTS_PARAMETER and has_value(shots[name]).any()
    ]
    if cells := [(format_label(name), _format_range(shots[name])) for name in names[:_MAX_LISTED_PARAMETERS]]:
        sampling_note = f", in one shot of every {shots.stride:,}" if shots.stride > 1 else ""
        yield Heading("Parameters that were played")
        yield tabulate_in_two_columns(
            ("Parameter", "Values"),
            cells,
            f"The minimum and maximum over all kinds of event{sampling_note}. "
            f"{report_data.manifest.origin.source_kind.parameter_text}",
        )


def _list_untested_aspects(report_data: ReportData) -> Iterator[str]:
    summary, origin = report_data.summary, report_data.manifest.origin
    if origin.note:
        yield origin.note
    yield origin.source_kind.scope_text
    if origin.source_kind.is_study and get_chain_provenance(report_data.manifest) is None:
        yield "The effects of a measuring chain, such as spikes, skew and offsets: this run had none."
    if summary["unplayed"]:
        unplayed = formatting.pluralize_count(summary["unplayed"], "shot")
        yield f"{unplayed} of this run, which stopped before them."
    for name, prefix in (("D", "Dependability: no must-trip"), ("F", "Security: no must-restrain")):
        if not summary[name]["n"]:
            yield f"{prefix} event was played."
    if origin.random and (count := summary["F"]["n"]):
        min_upper_bound = formatting.format_percent(compute_upper_bound(0, count), count)
        yield (
            f"Rare events: even with no false trip, {count:,} shots cannot show F to be below "
            f"{min_upper_bound}."
        )
    if summary["simulated"]:
        yield "Physical equipment: part or all of this bench is emulated."
    if summary["pacing"] == "recorded":
        yield "The signals that the relay received, its settings and its trip path: rig observed none."
    elif summary["pacing"] != "analog":
        yield "The device's analog inputs: it was given samples, with filter and conversion computed."
    if summary["pacing"] == "stepped":
        yield "Operation in real time: the device took each sample on arrival, not on the tick of its timer."
    yield "Breaker time, electromagnetic compatibility, environment and auxiliary supply."
    yield "Conformity to any standard."


def build_scope_section(report_data: ReportData) -> Section:
    ranges = (
        _tabulate_parameter_ranges(report_data)
        if report_data.manifest.origin.source_kind.parameter_text
        else ()
    )
    blocks: list[Block] = [Heading("Not tested"), Bullets(list(_list_untested_aspects(report_data))), *ranges]
    return Section("Scope", blocks)


def build_incident_section(report_data: ReportData) -> Section | None:
    incident_log = report_data.run.incidents
    if not incident_log.failures:
        return None
    rows = [(time.replace("T", " ")[:19], *rest) for time, *rest in incident_log.examples]
    return Section(
        "Failed attempts",
        [
            Text(
                "After a failure the bench is recovered and the shot is played again, with any before it "
                "since the last trip path check. A shot counts once, by its last attempt."
            ),
            DataTable(
                ("Time (UTC)", "Relay", "Shot", "Failure", "Cause"),
                rows,
                f"{len(rows):,} of {sum(incident_log.failures.values()):,}. {files.ATTEMPTS_FILE} has every "
                "attempt.",
            ),
        ],
    )


def _describe_relay(relay: RelayIdentity) -> Iterator[tuple[str, str]]:
    """Yield what the manifest records of `relay`."""
    yield "Relay", f"{relay.name} ({relay.kind})"
    yield from ((path, f"SHA-256 {sha256}") for path, sha256 in relay.files.items())


def _describe_table(table: Table, group: int) -> Iterator[tuple[str, str]]:
    description = table.description
    yield "Table", f"{table.name}, {len(table.image):,} bytes, setting group {description.groups[group]}"
    yield "Table SHA-256", table.sha256
    for label, text in format_card_lines(description.card):
        yield _TRAINING_LABELS.get(label, label), text


def format_identity_rows(identities: Mapping[str, str]) -> list[tuple[str, str]]:
    labels = {
        "device": "Device",
        "build": "Build",
        "table_crc": "Table CRC-32",
        "image_sha256": "Image SHA-256",
        "adc_bits": "Converter (bits)",
        "flash_bytes": "Flash (bytes)",
        "static_ram_bytes": "Static RAM (bytes)",
    }
    return [(labels.get(key, key[:1].upper() + key[1:]), text) for key, text in identities.items()]


def build_provenance_section(report_data: ReportData) -> Section:
    run, manifest = report_data.run, report_data.manifest
    blocks: list[Block] = []
    for role, relay in manifest.relays.items():
        table = run.read_table(role)
        rows = list(_describe_table(table, relay.group) if table else _describe_relay(relay))
        if role == "baseline" and "table_crc" in relay.bench.identities:
            rows.append(("CRC-32 read back", relay.bench.identities["table_crc"]))
        blocks += [Heading(ROLE_LABELS[role]), KeyValueTable(rows)]
    origin = manifest.origin
    rows = [(origin.source_kind.label, origin.name), ("File SHA-256", origin.sha256)]
    if origin.source_kind.is_study:
        rows += [("Seed", f"{origin.arguments['seed']}, {origin.source_kind.seed_text}")]
        rows += [("Settings", format_quantities(origin.arguments["settings"]))]
    rows.append(("Software", ", ".join(f"{name} {version}" for name, version in manifest.software.items())))
    file_names = [
        name
        for name in (files.MANIFEST_FILE, *files.LOG_FILES.values(), files.SUMMARY_FILE)
        if name in run.list_files()
    ]
    rows += [(name, hash_file(run.directory / name)) for name in file_names]
    note = (
        "The hashes of the run's files are SHA-256, and tie this report to them. "
        "The command rig verify checks the files and recomputes every figure from the shot log."
    )
    return Section(
        "Provenance",
        [*blocks, Heading("Events, software and files"), KeyValueTable(rows), Text(note, note=True)],
    )
