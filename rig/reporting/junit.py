"""A run as JUnit XML for CI systems: one case for each criterion, and for each record of a plan."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from xml.etree import ElementTree

from rig.campaign.output_columns import find_incorrect_outputs
from rig.campaign.run_directory import Run
from rig.outcome import CORRECT_OUTCOMES
from rig.reporting import formatting

_INVALID_XML_CHARACTER = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def _add_element(parent: ElementTree.Element, tag: str, **attributes: str) -> ElementTree.Element:
    return ElementTree.SubElement(
        parent, tag, {key: _INVALID_XML_CHARACTER.sub(" ", text) for key, text in attributes.items()}
    )


def _compute_elapsed_s(run: Run) -> float:
    """Return the wall time from the start of `run` to its last attempt."""
    started = datetime.fromisoformat(run.manifest.started)
    ended = datetime.fromisoformat(run.incidents.ended or run.manifest.started)
    return max((ended - started).total_seconds(), 0.0)


def render_junit(run: Run, summary: Mapping[str, Any]) -> bytes:
    """Render `run` as JUnit XML. The verdict has the run's wall time, and a record its signal duration."""
    elapsed_s = _compute_elapsed_s(run)
    root = ElementTree.Element("testsuites")
    suite = _add_element(root, "testsuite", name=summary["name"], timestamp=run.manifest.started[:19])
    properties = _add_element(suite, "properties")
    metadata = {name: summary[name] for name in ("verdict", "bench", "simulated", "shots")}
    for name, text in (metadata | run.manifest.relays["relay"].bench.identities).items():
        _add_element(properties, "property", name=name, value=str(text))

    def add_case(group: str, name: str, verdict: str, message: str, time_s: float = 0.0) -> None:
        case = _add_element(suite, "testcase", classname=f"rig.{group}", name=name, time=f"{time_s:.3f}")
        # CI systems show a skipped case as green, so an inconclusive one is a failure.
        if verdict != "pass":
            tag = "error" if verdict == "rig_error" else "failure"
            failure = _add_element(case, tag, type=verdict, message=message)
            failure.text = failure.get("message")  # Some CI systems show only the text.

    add_case("run", "verdict", summary["verdict"], summary["reason"], elapsed_s)
    for result in summary["criteria"]:
        verdict = "rig_error" if summary["verdict"] == "rig_error" else result["verdict"]
        add_case(
            "criteria",
            result["criterion"],
            verdict,
            f"{formatting.format_proportion(result)} ({formatting.format_counts(result)})",
        )
    if run.manifest.origin.source_kind.is_itemised:
        for row in run.read_rows():
            outcome, incorrect = row["outcome"], find_incorrect_outputs(row, run.manifest.listed_outputs)
            verdict = "pass" if outcome in CORRECT_OUTCOMES and not incorrect else "fail"
            add_case(
                "records",
                f"{row['shot']}: {row['record']}",
                "rig_error" if outcome == "rig_error" else verdict,
                "; ".join([f"must {row['expect']}: {outcome}", *map(": ".join, incorrect.items())]),
                float(row["end_at_ms"] or 0) / 1e3,
            )
    for element in (root, suite):
        for attribute, path in (("tests", "testcase"), ("failures", "*/failure"), ("errors", "*/error")):
            element.set(attribute, str(len(suite.findall(path))))
        element.set("time", f"{elapsed_s:.3f}")
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)
