"""Generates the C files that connect a C relay's declarations to the code that calls it."""

from rig.relay.code.c.declarations import Declarations


def order_output_names(declarations: Declarations) -> tuple[str, ...]:
    """Return the output names in the order of the bits of `rig_order_outputs`, which has `trip` first."""
    return ("trip", *(name for name in declarations.output_names if name != "trip"))


def generate_bindings(declarations: Declarations, rate_hz: float, frequency_hz: float) -> dict[str, bytes]:
    """Return the contents of the generated files, by name."""
    input_names, output_names = declarations.input_names, declarations.output_names
    setting_names = list(declarations.default_settings)
    constants = {
        "RIG_RATE_HZ": _format_constant(rate_hz),
        "RIG_FREQUENCY_HZ": _format_constant(frequency_hz),
        "RIG_SAMPLES_PER_CYCLE": _format_constant(rate_hz / frequency_hz),
        "RIG_INPUT_COUNT": len(input_names),
        "RIG_SETTING_COUNT": len(setting_names),
        **{f"RIG_INPUT_{name}": index for index, name in enumerate(input_names)},
        **{f"RIG_OUTPUT_{name}": f"{1 << index}u" for index, name in enumerate(output_names)},
    }
    ordered_bits = (
        f"!!(bits & RIG_OUTPUT_{name}) << {index}"
        for index, name in enumerate(order_output_names(declarations))
    )
    bindings = [
        '#include "rig_relay.h"',
        "void rig_apply_settings(const float *values);",
        f"static inline uint8_t rig_order_outputs(uint32_t bits) {{ return {' | '.join(ordered_bits)}; }}",
    ]
    # A translation unit without headers, so that a setting's name collides with no other declaration.
    settings = [
        *(f"float {name};" for name in setting_names),
        "void rig_apply_settings(const float *rig_values) {",
        *(f"    {name} = rig_values[{index}];" for index, name in enumerate(setting_names)),
        "}",
    ]
    files = {
        "rig_configuration.h": [f"#define {name} {value}" for name, value in constants.items()],
        "rig_bindings.h": bindings,
        "rig_settings.c": settings,
    }
    return {name: "\n".join([*lines, ""]).encode() for name, lines in files.items()}


def _format_constant(value: float) -> str:
    """Return `value` as an integer literal if it is whole, so that it can size an array; else as a float."""
    return str(round(value)) if abs(value - round(value)) < 1e-9 else f"{value!r}f"
