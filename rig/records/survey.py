"""Automatic analysis of one record for its row in a draft plan."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from rig.events import get_input_unit
from rig.records.frequency import detect_system_frequency, is_same_system, measure_frequency, round_to_nominal
from rig.records.inception import find_inception
from rig.records.parts import find_waveform_parts
from rig.records.proposal import propose_inputs
from rig.records.record import Record
from rig.records.recorded_trip import find_trip_edges, propose_trip_channels, select_recorded_trip
from rig.records.replay import describe_part, select_part
from rig.records.signals import UNSTATED_UNIT_NOTES, select_signals


@dataclass(frozen=True)
class Survey:
    inputs: dict[str, str]
    frequency_hz: float | None = None
    inception_ms: float | None = None
    recorded_trip_ms: float | None = None
    notes: tuple[str, ...] = ()
    recorded_trip_channel: str | None = None


def survey_record(record: Record, unit_factors: Mapping[str, float] | None = None) -> Survey:
    """Return the inputs, frequency, inception and trip of `record`. Raise InputError if it is unplayable.

    `unit_factors` gives, for A and V, the factor to add to each input whose channel states no unit.
    """
    survey = _analyse_record(record)
    inputs = dict(survey.inputs)
    for name, reference in survey.inputs.items():
        channel = record.channels[record.find_channel(reference)[0]]
        if not (channel.unit or channel.secondary) and (
            factor := (unit_factors or {}).get(get_input_unit(name))
        ):
            inputs[name] = f"{reference}*{factor:g}"
    is_scaled = all(inputs[name] != reference for name, reference in survey.inputs.items()) and bool(inputs)
    notes = (note for note in survey.notes if not (is_scaled and note in UNSTATED_UNIT_NOTES))
    trip_channel = propose_trip_channels(record, (survey.inception_ms or 0) / 1e3)
    return replace(survey, inputs=inputs, notes=tuple(notes), recorded_trip_channel=trip_channel)


def _analyse_record(record: Record) -> Survey:
    frequency_hz = record.frequency_hz and round_to_nominal(record.frequency_hz)
    proposal = propose_inputs(record, frequency_hz or 50.0)
    if not proposal.inception_inputs:
        return Survey({}, frequency_hz, notes=proposal.notes + record.notes)
    signals = select_signals(record, proposal.inception_inputs, require_primary=False)
    notes = [*proposal.notes, *signals.notes]
    actual_hz = detect_system_frequency(signals) if frequency_hz else None
    if frequency_hz and actual_hz and not is_same_system(actual_hz, frequency_hz):
        notes.append(f"states {frequency_hz:g} Hz, but has waveforms of {actual_hz:.1f} Hz")
        frequency_hz = round_to_nominal(actual_hz)
    parts = find_waveform_parts(signals, record.splices, frequency_hz or 60.0)
    longest_span = select_part(record, parts, frequency_hz or 60.0, math.nan)
    if not frequency_hz:
        part = signals.slice_samples(*longest_span)
        final_window = part.slice_time(part.time[-1] - 0.2, math.inf)
        measured_hz = measure_frequency(part, 0.4) or measure_frequency(final_window, 0.4)
        measured_hz = measured_hz or detect_system_frequency(part)
        if not measured_hz:
            return Survey(proposal.inputs, notes=(*notes, "cannot measure the power frequency"))
        frequency_hz = round_to_nominal(measured_hz)
        parts = find_waveform_parts(signals, record.splices, frequency_hz)

    onsets_s = (find_inception(signals.slice_samples(*span), frequency_hz) for span in parts.spans)
    inception_s = next((onset_s for onset_s in onsets_s if onset_s is not None), math.nan)
    if math.isnan(inception_s):
        notes.append("no inception found")
    if parts.causes:
        played = signals.slice_samples(*select_part(record, parts, frequency_hz, inception_s))
        notes.append(f"plays {describe_part(record, played, parts)}")
    edges = find_trip_edges(record, inception_s)
    if trip := select_recorded_trip(edges):
        notes.append(f"recorded trip from {trip.channel_name}")
    elif edges:
        candidates = ", ".join(f"{edge.channel_name} at {edge.time_s * 1e3:.2f} ms" for edge in edges)
        notes.append(f"recorded trips from {candidates}: choose")
    return Survey(
        proposal.inputs,
        frequency_hz,
        inception_ms=None if math.isnan(inception_s) else round(inception_s * 1e3, 2),
        recorded_trip_ms=round(trip.time_s * 1e3, 2) if trip else None,
        notes=tuple(notes),
    )
