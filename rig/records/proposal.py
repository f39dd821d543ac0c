"""Assignment of a record's channels to a relay's inputs, by phase, unit and name."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from rig.errors import InputError
from rig.events import LINE_INPUTS, TRANSFORMER_INPUTS
from rig.records.decoding import format_encoding_hint
from rig.records.parts import find_magnitude_inputs
from rig.records.record import Channel, Record, normalize_channel_name
from rig.records.signals import select_signals
from rig.records.units import parse_quantity

_PHASE_SEQUENCES = ("abc", "rst", "ryb", "rwb", "uvw", "123")
_QUANTITY_PATTERNS = {
    "A": re.compile(r"\bi(?!n[cdp])|curr|ток|电流"),
    "V": re.compile(r"\b[uve]|volt|напр|电压"),
}
_DERIVED_NAME = re.compile(
    r"mag|ang|rms|dif|bias|restr|stab|freq|harm|\bid ?l?[123abc]\b|\b[uv] ?l?(ab|bc|ca|12|23|31)\b|"
    r"\bd[iv]z?[abc]\b|increm|диф|торм|差"
)
_GENERIC_NAME = re.compile(r"(ch|chan|channel|column|ai|c)? ?\d+|(ch|chan|channel) ?\w")
_REMOTE_NAME = re.compile(r"\brem|\bfar\b|\b[iv][abc]r\b|sync|对侧|同步|同期")
_HV_SIDE_NAME = re.compile(r"(?<![a-z])hv|hv\b|high|\bos\b|(?<![а-я])вн\b|高")  # noqa: RUF001
_LV_SIDE_NAME = re.compile(r"(?<![a-z])lv|lv\b|\blow|\bus\b|(?<![а-я])нн\b|低")  # noqa: RUF001

#: The channels of phases A, B and C.
type Phases = tuple[int, ...]


@dataclass(frozen=True)
class Proposal:
    #: The plan's channel reference for each input that was identified.
    inputs: dict[str, str]
    #: The channels that are searched for the inception, whether proposed or not.
    inception_inputs: dict[str, str]
    notes: tuple[str, ...]


def propose_inputs(record: Record, frequency_hz: float) -> Proposal:
    """Return the channels of `record` for a relay's inputs, with a note for each ambiguous choice."""
    currents, voltages = (_find_phase_sets(record, unit, frequency_hz) for unit in "AV")
    current_indices = [i for i, channel in enumerate(record.channels) if _infer_quantity(channel) == "A"]
    # An oscilloscope gives a current probe's output in volts, and a simulator may give no unit at all.
    candidate_channels = [
        channel
        for channel in record.channels
        if record.format == "CSV" or not channel.si_unit or channel.si_unit[0] == "A"
    ]
    if len(candidate_channels) < 3:
        raise InputError(
            f"{record.path}: has {len(current_indices)} current channels, and a relay needs three."
        )
    encoding_hint = format_encoding_hint(channel.name + channel.unit for channel in record.channels)
    selected_indices: dict[str, int] = {}
    notes = []
    hv_sets, lv_sets = (
        [phases for phases in currents if side.search(_get_channel_label(record, phases[0]))]
        for side in (_HV_SIDE_NAME, _LV_SIDE_NAME)
    )
    if len(hv_sets) == len(lv_sets) == 1 and hv_sets != lv_sets:
        selected_indices |= zip(TRANSFORMER_INPUTS, hv_sets[0] + lv_sets[0], strict=True)
        currents = hv_sets
    if len(currents) > 1:
        currents.sort(key=lambda phases: -_measure_current_rise(record, phases, frequency_hz))
        largest_rise, second_rise = (
            _measure_current_rise(record, phases, frequency_hz) for phases in currents[:2]
        )
        is_unambiguous = largest_rise > 1.5 * second_rise
        notes.append(
            f"currents in {_format_phase_sets(currents)}: "
            + ("selected the set with the largest rise" if is_unambiguous else "choose")
        )
    elif not (is_unambiguous := bool(currents)):
        notes.append("cannot identify the phase currents" + (encoding_hint and f".{encoding_hint}"))
    if is_unambiguous:
        selected_indices |= zip(LINE_INPUTS[:3], currents[0], strict=True)
        current_words = set(_get_channel_label(record, currents[0][0]).split())
        common_word_counts = [
            len(current_words.intersection(_get_channel_label(record, phases[0]).split()))
            for phases in voltages
        ]
        if common_word_counts and common_word_counts.count(max(common_word_counts)) == 1:
            selected_indices |= zip(
                LINE_INPUTS[3:], voltages[common_word_counts.index(max(common_word_counts))], strict=True
            )
        elif voltages:
            notes.append(f"voltages in {_format_phase_sets(voltages)}: choose")
    inception_channels = {index: name for name, index in selected_indices.items()}
    inception_channels = inception_channels or {
        index: f"i{index}" for index in (currents[0] if currents else current_indices[:6])
    }
    return Proposal(
        {name: _format_channel_reference(record, index) for name, index in selected_indices.items()},
        {name: str(index + 1) for index, name in inception_channels.items()},
        tuple(notes),
    )


def _normalize_words(text: str) -> str:
    return re.sub(r"[\W_]+", " ", text.lower()).strip()


def _get_channel_label(record: Record, index: int) -> str:
    return _normalize_words(f"{record.channels[index].name} {record.channels[index].circuit}")


def _infer_quantity(channel: Channel) -> str | None:
    """Return A or V for a measured current or voltage `channel`, and None for any other."""
    name = _normalize_words(channel.name)
    if _DERIVED_NAME.search(name) or (_GENERIC_NAME.fullmatch(name) and not channel.phase):
        return None
    if channel.unit and parse_quantity(channel.unit) != "pu":
        return channel.si_unit[0] if channel.si_unit else None
    return next((unit for unit, pattern in _QUANTITY_PATTERNS.items() if pattern.search(name)), None)


def _find_phase_sets(record: Record, unit: str, frequency_hz: float) -> list[Phases]:
    """Return the three-phase sets in `unit`, by names that differ only in the phase or by phase fields."""
    unassigned = [i for i, channel in enumerate(record.channels) if _infer_quantity(channel) == unit]
    # Manufacturers put the terminal's number first, as in F1-IA and F2-IB.
    names = {
        i: re.sub(r"^[a-z]{0,2}\d+ ?[-:._ ] ?(?=\D)", "", normalize_channel_name(record.channels[i].name))
        for i in unassigned
    }
    phase_sets: list[Phases] = []
    for letters in _PHASE_SEQUENCES:
        stems: dict[tuple[str, str], list[list[int]]] = defaultdict(lambda: [[], [], []])
        for index in unassigned:
            for match in re.finditer(f"[{letters}]", name := names[index][:128]):
                stems[name[: match.start()], name[match.end() :]][letters.index(match[0])].append(index)
        candidates = [phases for members in stems.values() for phases in zip(*members, strict=False)]
        fields = [_normalize_phase_field(record.channels[index]) for index in unassigned]
        candidates += [
            tuple(unassigned[offset : offset + 3])
            for offset in range(len(unassigned))
            if fields[offset : offset + 3] == list(letters)
        ]
        for phases in candidates:
            if set(phases) <= set(unassigned):
                phase_sets.append(phases)
                unassigned = [index for index in unassigned if index not in phases]

    def is_waveform(phases: Phases) -> bool:
        signals = select_signals(
            record, {f"{'i' if unit == 'A' else 'v'}{i}": str(i + 1) for i in phases}, require_primary=False
        )
        return (
            not find_magnitude_inputs(signals, frequency_hz)
            and not np.isnan(signals.values).all(axis=1).any()
        )

    phase_sets = sorted(filter(is_waveform, phase_sets))
    phase_sets = [
        phases for phases in phase_sets if np.ptp(record.analog[list(phases)], axis=1).any()
    ] or phase_sets
    return [
        phases for phases in phase_sets if not _REMOTE_NAME.search(_get_channel_label(record, phases[0]))
    ] or phase_sets


def _normalize_phase_field(channel: Channel) -> str:
    return re.sub(r"^(phase|ph|[iuv]?l|[iuv](?=.))\W*", "", normalize_channel_name(channel.phase))


def _measure_current_rise(record: Record, phases: Phases, frequency_hz: float) -> float:
    """Return the rise of the peak current of `phases` above their first cycle, in primary amperes."""
    signals = select_signals(record, {f"i{index}": str(index + 1) for index in phases}, require_primary=False)
    return float(signals.peaks[0] - signals.slice_time(0, 1 / frequency_hz).peaks[0])


def _format_phase_sets(phase_sets: list[Phases]) -> str:
    return ", ".join(" ".join(str(index + 1) for index in phases).join("()") for phases in sorted(phase_sets))


def _format_channel_reference(record: Record, index: int) -> str:
    """Return the name of channel `index` if it is unique and safe in a spreadsheet, or else its number."""
    name = record.channels[index].name
    is_unique = [normalize_channel_name(other) for other in record.analog_names].count(
        normalize_channel_name(name)
    ) == 1
    return name if is_unique and name[:1].isalpha() else str(index + 1)
