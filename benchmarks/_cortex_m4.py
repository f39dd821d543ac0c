"""One model in each tree engine, built by one compiler and run on a Cortex-M4 that counts instructions."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import emlearn
import m2cgen
import micromlgen
import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import GradientBoostingClassifier

from rig.bench import firmware
from rig.bench.emulators.processor import Processor
from rig.bench.toolchain.elf import extract_flash_image
from rig.relay.boards import nucleo
from rig.relay.ensemble import Ensemble

np.seterr(all="warn", under="ignore")  # Importing emlearn makes each of these an error.

#: The free RAM that rig's engine gets beside the table. A shipped table leaves 10 KB or more on the Nucleo.
THREADED_CODE_BYTES = 10 * 1024
_RAM_BYTES = 1 << 20
_ROW_ADDRESS, _TABLE_ADDRESS = nucleo.RAM_START + 0x8000, nucleo.RAM_START + 0x9000
# The firmware's flags, with the floating-point unit and the run-time library that the peers need.
_FLAGS = (
    *(flag for flag in firmware.CORTEX_M4_FLAGS if flag != "-nostdlib"),
    *("-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m4+vfp4d16sp"),
    *("-I.", "-Icore", "-Itable", "-w", "-Wl,-T,link.ld"),
)
_SUPPORT = {
    "link.ld": b"ENTRY(decide) SECTIONS { .text 0x08000000 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) "
    b"*(.data*) } .bss 0x20000000 (NOLOAD) : { *(.bss*) } /DISCARD/ : { *(.ARM.ex*) } }",
    "math.h": b'#define NAN __builtin_nanf("")\n',
    "string.h": b"#define memcpy __builtin_memcpy\n",
    **dict.fromkeys(("stdio.h", "stdlib.h", "cstdarg"), b""),
}
_VECTORS = """
__attribute__((section(".vectors"), used)) static void *const vectors[] =
    {(void *)0x20008000, (void *)prepare, (void *)decide};
"""
_NO_PREPARATION = "static void prepare(void) {}\n"


@dataclass(frozen=True)
class Result:
    instructions: NDArray[np.int64]
    classes: NDArray[np.int64]
    #: Code and table.
    size_bytes: int


def _build_and_run(
    program: str, rows: NDArray[Any], files: Mapping[str, bytes], table: bytes = b"", suffix: str = "c"
) -> Result:
    """Compile `program`, which defines prepare() and decide(row), and count instructions on `rows`."""
    sources = {**_SUPPORT, **files, f"main.{suffix}": f"#include <stdint.h>\n{program}{_VECTORS}".encode()}
    units = [name for name in sources if name.endswith((".c", ".cpp"))]
    command = firmware.build_zig_command("cc", *_FLAGS, *units, "-o", "image.elf")
    image = extract_flash_image(firmware.run_compiler(sources, command, "image.elf"))
    processor = Processor(image, _RAM_BYTES)
    processor.engine.mem_write(_TABLE_ADDRESS, table)
    processor.call_function(processor.vectors[1])
    measurements = []
    for row in rows:
        processor.engine.mem_write(_ROW_ADDRESS, row.tobytes())
        start_count = processor.instruction_count
        class_ = processor.call_function(processor.vectors[2], _ROW_ADDRESS)
        measurements.append((processor.instruction_count - start_count, class_))
    instructions, classes = np.array(measurements).T
    return Result(instructions, classes, len(image) + len(table))


def run_rig(ensemble: Ensemble, rows: NDArray[np.int16]) -> Result:
    """Run `ensemble` on `rows` in rig's engine. The size includes its validation and both its traversals."""
    words = [np.array(ensemble.bias, "<i4").view("<u4")]
    words += [np.insert(tree, 0, len(tree)) for tree in ensemble.trees]
    table = np.concatenate(words).astype("<u4").tobytes()
    program = f"""
        #include "threaded.h"
        static struct ensemble ensemble;
        static struct features features;
        static const struct threaded_code *code;
        static void prepare(void) {{
            uint32_t *end = (uint32_t *){_TABLE_ADDRESS + len(table)};
            trees_prepare(&ensemble, (uint32_t *){_TABLE_ADDRESS}, end,
                          {len(ensemble.trees)}, {ensemble.class_count}, {rows.shape[1]});
            code = threaded_build(&ensemble, end, {THREADED_CODE_BYTES // 4});
        }}
        int decide(const int16_t *row) {{
            for (int k = 0; k < {rows.shape[1]}; k++) feature_set(&features, k, row[k]);
            return threaded_classify(code, &ensemble, &features);
        }}"""
    units = ("table/trees.c", "table/threaded.c")
    files = {k: v for k, v in firmware.read_sources().items() if k.endswith(".h") or k in units}
    return _build_and_run(program, rows, files, table)


class _BoostedRegressor(SimpleNamespace):
    """emlearn takes no boosted classifier, but it averages any regression trees under such a name."""


def _merge_equal_leaves(forest: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
    """Return the result of emlearn's `remove_duplicate_leaves`, which takes minutes on boosted trees."""
    nodes, roots, leaves = forest
    leaf_indices = {value: index for index, value in enumerate(dict.fromkeys(leaves))}
    for node in nodes:
        node[2:] = [child if child >= 0 else ~leaf_indices[leaves[~child]] for child in node[2:]]
    return nodes, roots, list(leaf_indices)


def run_emlearn(model: Any, rows: NDArray[np.int16], method: str) -> Result:
    """Run `model` on `rows` with emlearn's `method`. A forest uses hard votes, which are fastest."""
    comparison = ""
    if isinstance(model, GradientBoostingClassifier):
        initial_score = model.decision_function(rows[:1])[0] - model.learning_rate * sum(
            tree.predict(rows[:1])[0] for tree in model.estimators_[:, 0]
        )
        comparison = f" > {-initial_score / model.learning_rate / model.n_estimators:.9e}f"
        model = _BoostedRegressor(estimators_=model.estimators_[:, 0])
    with patch("emlearn.trees.remove_duplicate_leaves", _merge_equal_leaves):
        code = emlearn.trees.Wrapper(model, method).save(name="model", include_proba=False)
    decide = f"int decide(const int16_t *row) {{ return model_predict(row, {rows.shape[1]}){comparison}; }}"
    headers = {path.name: path.read_bytes() for path in Path(emlearn.includedir).glob("*.h")}
    return _build_and_run(f"{code}\n{_NO_PREPARATION}{decide}", rows, headers)


def run_micromlgen(model: Any, rows: NDArray[np.int16]) -> Result:
    code = micromlgen.port(model, classname="Model")
    decide = 'extern "C" int decide(float *row) { return Eloquent::ML::Port::Model().predict(row); }'
    return _build_and_run(f"{code}\n{_NO_PREPARATION}{decide}", rows.astype("<f4"), {}, suffix="cpp")


def run_m2cgen(model: Any, rows: NDArray[np.int16]) -> Result:
    decide = "int decide(double *row) { double out[2]; score(row, out); return out[1] > out[0]; }"
    return _build_and_run(f"{m2cgen.export_to_c(model)}\n{_NO_PREPARATION}{decide}", rows.astype("<f8"), {})
