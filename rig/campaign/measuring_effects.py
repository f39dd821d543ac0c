"""The measuring chain of a run: the resolution that was applied, and D and F under each effect."""

from collections import Counter
from typing import Any

from rig.bench.interface import ADC_BITS_IDENTITY, WAVEFORM_PACINGS
from rig.campaign.manifest import Manifest, RelayIdentity, Role
from rig.campaign.statistics import compute_proportion
from rig.campaign.tally import Tally, count_judged
from rig.simulation.measuring_chain import EFFECT_NAMES, EXTERNAL_EFFECTS


def get_chain_provenance(manifest: Manifest) -> dict[str, Any] | None:
    """Return the resolution and the ranges of the run's measuring chain, or None if it had none."""
    return manifest.origin.provenance.get("measuring_chain")


def _is_black_box(relay: RelayIdentity) -> bool:
    """Return whether `relay` has an unknown input stage, and so gets only the chain's external effects."""
    return relay.acquisition is None and relay.bench.pacing in WAVEFORM_PACINGS


def get_applied_bits(manifest: Manifest, role: Role, own_bits: int | None) -> int | None:
    """Return the resolution of the samples of `role`, or None if it is unknown.

    `own_bits` is that of the relay's acquisition chain. On an analog bench the device's converter applies.
    """
    bench, chain = manifest.relays[role].bench, get_chain_provenance(manifest)
    if bench.pacing == "analog" or _is_black_box(manifest.relays[role]):
        device_bits = bench.identities.get(ADC_BITS_IDENTITY, "")
        return int(device_bits) if device_bits.isdecimal() else None
    return chain["bits"] if chain else own_bits


def compute_effect_figures(manifest: Manifest, role: Role, tally: Tally) -> dict[str, Any]:
    """Return the summary's entries `adc_bits` and `effects`, or none for a run without a measuring chain."""
    relay = manifest.relays[role]
    if get_chain_provenance(manifest) is None:
        return {}
    effects, has_bounds = {}, manifest.origin.random and not tally.group_sizes
    for name in EXTERNAL_EFFECTS if _is_black_box(relay) else EFFECT_NAMES:
        outcomes = {"trip": Counter[str](), "restrain": Counter[str]()}
        for (effect_names, expect, outcome), shot_count in tally.counts_by_effects.items():
            if name in effect_names.split():
                outcomes[expect][outcome] += shot_count
        if any(outcomes.values()):
            effects[name] = {
                figure: compute_proportion(
                    outcomes[expect][outcome], count_judged(outcomes[expect]), has_bounds
                )
                for figure, expect, outcome in (("D", "trip", "tripped"), ("F", "restrain", "false_trip"))
            }
    return {"adc_bits": get_applied_bits(manifest, role, None), "effects": effects}
