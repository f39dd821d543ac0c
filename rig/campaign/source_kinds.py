"""The kinds of event source, with what a run and its report need to know about each."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class SourceKind:
    #: Its name in a report.
    label: str
    #: Where a run stores the file that defines it.
    stored_file: str
    #: Whether that file is a study, with criteria, settings and a seed.
    is_study: bool
    #: Whether each shot is a record, named in the `record` column and listed in the provenance.
    has_records: bool
    #: Whether each shot is a test case of its own: listed by name, and with no defect tolerated.
    is_itemised: bool
    #: The noun for one event.
    event_noun: str
    #: How random events were selected. It has the fields of the origin's `arguments` and `provenance`.
    selection_text: str
    #: What the seed determines.
    seed_text: str
    #: The conditions under which the confidence intervals hold.
    interval_text: str
    #: What its events cannot show.
    scope_text: str
    #: Where the parameters' values come from.
    parameter_text: str


SOURCE_KINDS = {
    "study": SourceKind(
        label="Study",
        stored_file="inputs/study.toml",
        is_study=True,
        has_records=False,
        is_itemised=False,
        event_noun="simulated event",
        selection_text="drawn at random with seed {seed}",
        seed_text="of the test events, which training never draws",
        interval_text="Intervals are two-sided Clopper-Pearson.",
        scope_text="Networks, kinds of event and parameter values other than the study's. Every waveform was "
        "computed from its model, and the figures hold for its mix of events.",
        parameter_text="inputs/study.toml has the network and the distributions.",
    ),
    "plan": SourceKind(
        label="Plan",
        stored_file="inputs/plan.csv",
        is_study=False,
        has_records=True,
        is_itemised=True,
        event_noun="record",
        selection_text="",
        seed_text="",
        interval_text="The Clopper-Pearson intervals hold only if the records, or their split groups, are a "
        "random sample of events.",
        scope_text="Events other than these records, and the parts of them that were not played.",
        parameter_text="",
    ),
    "data set": SourceKind(
        label="Data set",
        stored_file="inputs/study.toml",
        is_study=True,
        has_records=True,
        is_itemised=False,
        event_noun="record",
        selection_text="in {groups:,} independent groups of its test split",
        seed_text="of the measuring errors, and of the split of groups that state none",
        interval_text="Intervals are two-sided Clopper-Pearson at the effective number of independent "
        "groups, since the records of one group may all succeed or fail together.",
        scope_text="Events unlike those of the data set. The figures hold for its mix of events, if its "
        "groups are independent draws from the events that the relay will meet.",
        parameter_text="They are the columns of the plan.",
    ),
}
