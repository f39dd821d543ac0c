"""Renders a table's model card and its size as labelled lines and as Markdown."""

from collections.abc import Mapping
from typing import Any

from rig.relay.boards import evaluate_boards
from rig.relay.table import Table
from rig.training.learners import LEARNER_TYPES
from rig.training.operating_point import OutcomeCounts
from rig.training.search import METRICS


def format_card_lines(card: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return `card` as (label, text) pairs. For a card of unknown structure, return its text entries."""
    try:
        return _format_standard_card(card)
    except AttributeError, KeyError, TypeError, ValueError:
        return [(key.capitalize(), value) for key, value in card.items() if isinstance(value, str)]


def _format_standard_card(card: Mapping[str, Any]) -> list[tuple[str, str]]:
    learner_type = LEARNER_TYPES.get(card["model"])
    lines = [("Model", learner_type.title if learner_type else card["model"])]
    if notes := card.get("model_notes"):
        lines.append(("Compiled part", " ".join(notes)))
    lines.append(("Study", f"{card['study']} (SHA-256 {card['study_sha256'][:12]}), seed {card['seed']}"))
    for name, group in card["groups"].items():
        prefix = f"Group {name}: " if len(card["groups"]) > 1 else ""
        lines += [
            (prefix + label if prefix else label.capitalize(), text)
            for label, text in _format_group_lines(group)
        ]
    if baseline := card["baseline"]:
        text = f"{baseline['relay']}, {_format_pairs(baseline['settings'])}"
        if "validation" in baseline:
            text += (
                f". Tuned in {baseline['trials']} trials for F at most {100 * baseline['f']:g} %; "
                f"on validation events {_format_outcome_counts(OutcomeCounts(**baseline['validation']))}"
            )
        lines.append(("Conventional relay", text))
    lines.append(("Made with", ", ".join(f"{name} {version}" for name, version in card["versions"].items())))
    lines += [
        (label, card[key]) for label, key in (("Rebuild", "command"), ("Limits", "limits")) if card[key]
    ]
    return [(label, str(text)) for label, text in lines]


def _format_group_lines(group: Mapping[str, Any]) -> list[tuple[str, str]]:
    lines = [(key, _format_pairs(group[key])) for key in ("settings", "parameters") if group.get(key)]
    if search_result := group["search"]:
        metric = METRICS[search_result["metric"]]
        lines.append(
            (
                "search",
                f"best of {search_result['candidates']}, with a cross-validated {metric} "
                f"of {search_result['score']:.4f}",
            )
        )
    sources = [f"{group['training_events']:,} simulated events"] if "training_events" in group else []
    for extra in group.get("extra_studies", ()):
        settings_text = f" ({_format_pairs(extra['settings'])})" if extra["settings"] else ""
        sources.append(f"{extra['events']:,} of {extra['study']}{settings_text}")
    if "plan" in group:
        record_count = group.get("training_record_count", len(group["training_records"]))
        sources.append(f"{record_count:,} records of {group['plan']}")
    sources += [group["file"]] if "file" in group else []
    if group["rows"]:
        lines.append(("learnt from", f"{group['rows']:,} rows from {' and '.join(sources)}"))
    else:
        lines.append(("compiled from", " and ".join(sources)))
    threshold_text = f"score margin above {group['threshold']:,}"
    if group["probability"] is not None:
        threshold_text = f"probability above {group['probability']:.4g}"
    lines.append(
        ("trip logic", f"a sample votes at a {threshold_text}; votes in a row that trip: {group['confirm']}")
    )
    lines.append(
        (
            "on validation",
            _format_outcome_counts(OutcomeCounts(**group["validation"]))
            + ". These chose the trip logic, so they are no test",
        )
    )
    return lines


def _format_outcome_counts(counts: OutcomeCounts) -> str:
    text = (
        f"D {100 * counts.d:.2f} % ({counts.tripped:,} of {counts.must_trip:,}), "
        f"F {100 * counts.f:.2f} % ({counts.false_trips:,} of {counts.must_restrain:,})"
    )
    return text + (f", median {counts.median_ms:.1f} ms" if counts.median_ms else "")


def _format_pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in values.items()
    )


def format_size_lines(table: Table) -> list[tuple[str, str]]:
    """Return (label, text) pairs for the classes and size of `table`, and its fit on each board."""
    ensembles = [group.ensemble for group in table.groups]
    size = (
        f"{len(table.image):,} bytes: {sum(len(e.trees) for e in ensembles):,} trees in "
        f"{sum(len(e.words) for e in ensembles):,} words, {table.program.feature_count} features in "
        f"{len(table.program.instructions)} instructions"
    )
    lines = [("Classes", ", ".join(dict.fromkeys(table.description.classes))), ("Size", size)]
    return lines + [(fit["board"], describe_board_fit(fit)) for fit in evaluate_boards(table)]


def describe_board_fit(fit: Mapping[str, Any]) -> str:
    """Return the verdicts on memory and time for `fit`, an entry of `evaluate_boards`."""
    memory_fraction = max(usage["needed"] / usage["available"] for usage in fit["memory"])
    time_fraction = fit["busy_s"] / fit["period_s"]
    memory_verdict = "fits" if memory_fraction <= 1 else "DOES NOT FIT"
    time_verdict = "meets" if time_fraction <= 1 else "MISSES"
    return (
        f"{memory_verdict} its memory ({100 * memory_fraction:.0f} %), and "
        f"{time_verdict} the sample period of {1e6 * fit['period_s']:,.0f} us: "
        f"worst-case compute time {1e6 * fit['latency_s']:,.1f} us to the trip pin, "
        f"{1e6 * fit['busy_s']:,.1f} us with the link ({100 * time_fraction:.0f} %)"
    )


def render_card_markdown(table: Table) -> str:
    rows = [*format_card_lines(table.description.card), *format_size_lines(table), ("SHA-256", table.sha256)]
    formatted_rows = [
        (label, f"`{text}`" if label in ("Rebuild", "SHA-256") else text) for label, text in rows
    ]
    body = "".join(
        f"| {_escape_markdown(label)} | {_escape_markdown(text)} |\n" for label, text in formatted_rows
    )
    features = ", ".join(f"{f.name} ({f.unit})" if f.unit else f.name for f in table.description.features)
    title = f"# Model card: {_escape_markdown(table.name)}"
    return f"{title}\n\n| | |\n|---|---|\n{body}| Features | {_escape_markdown(features)} |\n"


def _escape_markdown(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|").replace("<", "&lt;")
