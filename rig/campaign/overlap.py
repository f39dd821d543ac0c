"""Detecting test events that the table was trained or tuned on.

A study's test and training splits are disjoint, but a plan's records and exported events can be in both.
"""

import numpy as np

from rig.campaign.manifest import Origin
from rig.relay.table import Table

_BLOCK_SIZE = 1_000_000


def count_training_shots(origin: Origin, table: Table) -> int:
    """Return how many shots of `origin` the model card of `table` lists as training or tuning data."""
    try:
        training_keys = {
            int(hex_key, 16)
            for group in table.description.card["groups"].values()
            for hex_key in group["met"]
        }
        keys = np.array(list(training_keys), np.uint64)
    except AttributeError, KeyError, OverflowError, TypeError, ValueError:
        return 0  # The table was trained on no records, or its card has another schema.
    from rig.records.plan import hash_record_data
    from rig.simulation.parameters import compute_event_keys

    provenance = origin.provenance
    if origin.source_kind.has_records:
        return sum(
            int(hash_record_data(row["sha256"])[:16], 16) in training_keys for row in provenance["records"]
        )
    blocks = (
        np.arange(start, min(start + _BLOCK_SIZE, origin.shots))
        for start in range(0, origin.shots, _BLOCK_SIZE)
    )
    return sum(
        int(np.isin(compute_event_keys(provenance["split"], provenance["seed"], block), keys).sum())
        for block in blocks
    )
