"""`rig stress`: search for misoperations and firmware faults, and keep the smallest case of each."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rig.bench.connection import MICROCONTROLLER_EMULATORS
from rig.bench.firmware import build_cached_image, read_sources
from rig.bench.interface import BenchDescription
from rig.bench.serial_bench import SerialBenchDescription
from rig.commands.run import select_bench
from rig.errors import InputError, RigError
from rig.files import hash_bytes
from rig.progress import track_progress
from rig.properties.budget import Budget
from rig.properties.c_relay import find_c_relay
from rig.properties.corpus import REPORT_NAME, SUMMARY_NAME, Corpus, open_corpus, read_case
from rig.properties.device_families import DEVICE_FAMILIES, DeviceStress
from rig.properties.families import StressTest, get_device_section
from rig.properties.findings import Failure, FamilyResult
from rig.properties.groups import SettingGroup, load_groups
from rig.properties.protection import Shot
from rig.properties.replay import ReplayCall, join_arguments
from rig.records.data_study import DataSetStudy
from rig.records.plan_source import is_plan
from rig.relay.interface import RelayUnderTest
from rig.relay.loading import RelayReference, find_group_index, load_study_and_relays, select_factory
from rig.relay.registry import TableSource
from rig.relay.table import Table
from rig.results import StressSummary, Verdict
from rig.settings import Settings
from rig.shutdown import handle_exit_signals
from rig.simulation.study import StudyReference, normalize_study

FAMILIES = ("protection", "equivalence", "robustness")
MAX_SECONDS = 7 * 86_400


def stress(
    study: StudyReference,
    table: TableSource | None = None,
    *,
    relay: RelayReference | None = None,
    bench: str | Path | None = None,
    seconds: float = 60,
    only: str | Sequence[str] | None = None,
    shots: int | None = None,
    seed: int = 1,
    beyond: float = 0.0,
    out: str | Path | None = None,
    settings: Settings | None = None,
    group: int | str | None = None,
    replay: str | Path | None = None,
    arm: bool = False,
    firmware: str | Path | None = None,
) -> StressSummary:
    """Play the cases saved in `out`, search for more, and return what `--json` prints.

    `shots` ends a family's search early, after that many events or sessions. `replay` plays one saved
    case, and writes nothing. Give `table`, or code as `relay`, or neither for a built-in relay.
    Every setting group is tested with the settings for which it was trained, unless `group` selects one.
    `firmware` is a changed copy of the table firmware's sources, which is built for the bench's emulator.
    """
    if not 0 < seconds <= MAX_SECONDS:
        raise InputError(f"--seconds must be above 0 and at most {MAX_SECONDS:,}, not {seconds:g}.")
    study = normalize_study(study)
    if is_plan(study):
        raise InputError(
            f"{study}: a search needs a study, whose events it can vary. `rig run` plays a plan."
        )
    if replay and (out or only):
        raise InputError("--replay plays one case and writes nothing. Leave out --out and --only.")
    loaded_study, (given_relay,) = load_study_and_relays(study, [select_factory(table, relay)], settings)
    assert loaded_study
    if isinstance(loaded_study, DataSetStudy):
        raise InputError(f"{study}: a search varies simulated events, not [records]. `rig run` plays those.")
    if loaded_study.control_outputs:
        raise InputError(
            f"{study}: is a closed loop, and a counterexample is a record, which no relay can change. "
            "Use rig run, or remove trip_output and close_output."
        )
    bench_description = select_bench(bench, given_relay)
    tested_relay = given_relay or bench_description.get_built_in_relay()
    bench_description = bench_description.bind_relay(tested_relay)
    firmware_sources = read_sources(Path(firmware)) if firmware else read_sources()
    if firmware:
        bench_description = _install_firmware(
            bench_description, tested_relay, Path(firmware), firmware_sources
        )
    cases = {Path(replay): read_case(Path(replay))} if replay else {}
    families = _select_families(
        [case.family for case in cases.values()] or only, bench_description, tested_relay
    )
    group_names = tested_relay.group_names
    indices = list(range(len(group_names))) if group is None else [find_group_index(tested_relay, group)]
    if replay:
        case = cases[Path(replay)]
        if group is None and case.group in group_names:
            indices = [group_names.index(case.group)]
        indices, cases = indices[:1], {Path(replay): case.model_copy(update={"group": None})}
    groups = load_groups(loaded_study, tested_relay, indices, settings)
    output_directory = Path(out or Path("runs") / f"stress-{loaded_study.name}")

    results = {family: FamilyResult() for family in families}
    with handle_exit_signals(), nullcontext() if replay else open_corpus(output_directory) as corpus:
        cases = dict(corpus.cases) if corpus else cases
        stress_test = StressTest(groups, tested_relay, bench_description, cases, corpus, seed, beyond, arm)
        stress_test.prepare_device()
        section = get_device_section(bench_description)
        device_stress = DeviceStress(
            section, tested_relay, groups[0].study, firmware_sources, cases, corpus, seed
        )
        elapsed_s = _run_families(stress_test, device_stress, results, Budget(seconds, shots))

        call = ReplayCall(study, bench or bench_description.name, table, relay, firmware, settings, arm)
        has_coverage = corpus and results.keys() & set(DEVICE_FAMILIES)
        failures = [failure for result in results.values() for failure in result.failures.values()]
        summary: StressSummary = {
            "version": 1,
            "verdict": _compute_verdict(list(results.values())),
            "study": loaded_study.name,
            "relay": given_relay.name if given_relay else "the device's own algorithm",
            "table_sha256": tested_relay.sha256 if isinstance(tested_relay, Table) else None,
            "relay_files": {
                path: hash_bytes(content) for path, content in tested_relay.get_stored_files("relay").items()
            },
            "bench": bench_description.name,
            "simulated": bench_description.simulated,
            "seed": seed,
            "seconds": round(elapsed_s, 2),
            "folder": str(output_directory) if corpus else None,
            "families": {
                name: {
                    "counts": result.counts,
                    "failures": len(result.failures),
                    "notes": result.notes + result.coverage_gaps,
                    "error": result.error,
                }
                for name, result in results.items()
            },
            "groups": _summarise_groups(groups, results["protection"]) if "protection" in results else [],
            "groups_not_selected": [name for k, name in enumerate(group_names) if k not in indices],
            "not_run": [] if only or replay else [family for family in FAMILIES if family not in results],
            "coverage": device_stress.monitor.summarise_coverage()
            if device_stress.monitor and has_coverage
            else None,
            "failures": [_summarise_failure(failure, call, corpus) for failure in failures],
        }
        if corpus:
            report = _render_report(summary, failures)
            corpus.write_results({SUMMARY_NAME: json.dumps(summary, indent=2).encode(), REPORT_NAME: report})
    return summary


def _render_report(summary: StressSummary, failures: Sequence[Failure]) -> bytes:
    """Return the HTML report of `summary`, with a plot of the signals of each of `failures`."""
    from rig.reporting.stress_report import FailureSignals, render_stress_report

    failure_signals = []
    for evidence in (failure.evidence for failure in failures):
        if isinstance(evidence, Shot):
            failure_signals.append(FailureSignals(event=evidence.event, response=evidence.response))
        else:
            sent_codes = [step.codes for step in evidence.steps if step.codes is not None]
            failure_signals.append(FailureSignals(codes=sent_codes[-1] if sent_codes else None))
    return render_stress_report(summary, failure_signals)


def _select_families(
    only: str | Sequence[str] | None, bench: BenchDescription, relay: RelayUnderTest
) -> list[str]:
    """Return the families named in `only`, by default all that `bench` and `relay` support, in order."""
    default_names = (*FAMILIES, "process-bus")
    family_names: tuple[str, ...] = (*default_names, "conformance")
    supported_names = ["protection", "robustness"] if find_c_relay(relay) else ["protection"]
    if get_device_section(bench):
        supported_names = [*FAMILIES, "conformance"]
    if bench.transport_faults:
        supported_names.append("process-bus")
    requested_names = [name.lower() for name in ([only] if isinstance(only, str) else only or ())]
    for name in requested_names:
        if name not in family_names:
            raise InputError(f"--only {name}: there is no such family. There are {', '.join(family_names)}.")
        if name not in supported_names:
            if name == "process-bus":
                raise InputError(f"{bench.name}: has no process bus. Give --bench virtual-61850.")
            raise InputError(f"{bench.name}: has no serial device, so its {name} cannot be tested.")
    if "robustness" in requested_names:
        family_names = family_names[:-1]
    return [
        name
        for name in family_names
        if name in supported_names and name in (requested_names or default_names)
    ]


def _install_firmware(
    bench: BenchDescription, relay: RelayUnderTest, directory: Path, sources: Mapping[str, bytes]
) -> BenchDescription:
    """Return `bench` with an emulator that runs `sources`, which are the firmware in `directory`."""
    if not {"nucleo.c", "nucleo.ld", "core/device.c"} <= sources.keys():
        raise InputError(
            f"{directory}: --firmware takes a copy of targets/mcu, with nucleo.c, nucleo.ld and core."
        )
    if not isinstance(relay, Table):
        raise InputError(
            "--firmware builds the firmware that runs tables. Give --table, and leave out --relay."
        )
    if (
        not isinstance(bench, SerialBenchDescription)
        or bench.device.emulator not in MICROCONTROLLER_EMULATORS
    ):
        raise InputError(f"{bench.name}: has no emulator for --firmware. Give --bench virtual-mcu or qemu.")
    with track_progress(f"Compiling {directory}"):
        return replace(bench, device=bench.device.model_copy(update={"image": build_cached_image(sources)}))


def _run_families(
    stress_test: StressTest, device_stress: DeviceStress, results: dict[str, FamilyResult], limits: Budget
) -> float:
    """Run the fixed suites, then each search in an equal part of the remaining time. Return the seconds."""
    searches: dict[str, Callable[[Budget, FamilyResult], None]] = {
        "equivalence": partial(device_stress.run_search, "equivalence"),
        "robustness": partial(device_stress.run_search, "robustness"),
        "protection": stress_test.run_protection,
        "process-bus": stress_test.run_process_bus,
    }

    def run_guarded(
        run: Callable[[Budget, FamilyResult], None], budget: Budget, result: FamilyResult
    ) -> None:
        try:
            if not result.error:
                run(budget, result)
        except RigError as error:
            result.error = str(error)

    shrinking_budget = limits.split_time(len(results))
    for family in filter(results.__contains__, DEVICE_FAMILIES):
        run_guarded(partial(device_stress.run_fixed_suite, family), shrinking_budget, results[family])
    # A family whose fixed suite has failed spends its part of the time on shrinking.
    families = [family for family in searches if family in results and not results[family].has_new_failure]
    seconds, reported_s = limits.seconds * len(families) / len(results), 0
    with track_progress("Searching, s", math.ceil(seconds)) as advance:

        def report_progress() -> None:
            nonlocal reported_s
            if (elapsed_s := min(int(total_budget.elapsed_s), math.ceil(seconds))) > reported_s:
                advance(elapsed_s - reported_s)
                reported_s = elapsed_s

        total_budget = Budget(seconds, limits.max_trials, report_progress)
        for finished_count, family in enumerate(families):
            run_guarded(
                searches[family], total_budget.split_time(len(families) - finished_count), results[family]
            )
    return limits.elapsed_s


def _summarise_groups(groups: Sequence[SettingGroup], result: FamilyResult) -> list[dict[str, Any]]:
    return [
        {
            "name": group.name,
            "study": group.study.name,
            "settings": dict(group.settings),
            "shots": result.group_shot_counts.get(group.name, 0),
            "failures": sum(failure.group == group.name for failure in result.failures.values()),
        }
        for group in groups
    ]


def _compute_verdict(results: list[FamilyResult]) -> Verdict:
    if any(result.failures for result in results):
        return "fail"
    if any(result.error for result in results):
        return "rig_error"
    return (
        "pass"
        if all(result.has_trials and not result.coverage_gaps for result in results)
        else "inconclusive"
    )


def _summarise_failure(failure: Failure, call: ReplayCall, corpus: Corpus | None) -> dict[str, Any]:
    """Return the JSON entry of `failure`, and write its pytest module into `corpus`."""
    path, evidence = failure.path, failure.evidence
    difference = None if isinstance(evidence, Shot) else evidence.violation.difference
    test_source = call.generate_test(path)
    test_path = corpus.save_test(path, test_source) if corpus and test_source else None
    files = (path.with_suffix(suffix) for suffix in (".json", ".cfg", ".csv", ".log", ".pcap"))
    return {
        "family": failure.family,
        "group": failure.group,
        "property": failure.property_text,
        "finding": failure.finding,
        "difference": difference and difference._asdict(),
        "case": failure.description,
        "new": failure.is_new,
        "found_after_s": failure.found_after_s and round(failure.found_after_s, 2),
        "files": [str(file) for file in files if file.exists()],
        "replay": call.format_command(path),
        "pytest": test_path and join_arguments(["pytest", str(test_path), *["--rig-arm"] * call.arm]),
    }
