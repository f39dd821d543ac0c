"""A C relay as it was read, before a rate and settings are chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rig.relay.code.c.bindings import generate_bindings, order_output_names
from rig.relay.code.c.declarations import Declarations, convert_setting, read_declarations
from rig.relay.code.c.native import NativeAlgorithm, build_library
from rig.relay.code.c.project import CProject, read_project
from rig.relay.code.interface import Algorithm, AlgorithmConfiguration
from rig.relay.code.isolation import IsolatedAlgorithm


@dataclass(frozen=True)
class CSource:
    name: str
    project: CProject
    declarations: Declarations

    language = "C relay"

    @property
    def source_files(self) -> Mapping[str, bytes]:
        return self.project.files

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.declarations.input_names

    @property
    def output_names(self) -> tuple[str, ...]:
        return order_output_names(self.declarations)

    @property
    def default_settings(self) -> Mapping[str, float]:
        return self.declarations.default_settings

    def list_build_files(self, configuration: AlgorithmConfiguration) -> dict[str, bytes]:
        """Return the relay's files and those generated for `configuration`, by path in a build directory."""
        bindings = generate_bindings(self.declarations, configuration.rate_hz, configuration.frequency_hz)
        return self.project.list_build_files() | bindings

    def pack_settings(self, configuration: AlgorithmConfiguration) -> NDArray[np.float32]:
        """Return the values of the settings in `configuration`, in the order of their declaration."""
        values = [
            convert_setting(configuration.settings.get(name, default), f"{self.project.location}: {name}")
            for name, default in self.default_settings.items()
        ]
        return np.array(values, "<f4")

    def create_algorithm(
        self, configuration: AlgorithmConfiguration, *, keeps_memory: bool = False
    ) -> Algorithm:
        """Build the relay for the host. With `keeps_memory`, only `rig_reset_state` separates shots."""
        build_files = self.list_build_files(configuration)
        build_library(self.project, build_files)
        settings = self.pack_settings(configuration)
        return IsolatedAlgorithm(
            NativeAlgorithm(self.project, build_files, settings, self.output_names, keeps_memory)
        )


def read_source(paths: Sequence[Path]) -> CSource:
    """Read the relay whose C files and directories are `paths`. It is named after the first."""
    project = read_project(paths)
    name = paths[0].resolve().name if paths[0].is_dir() else paths[0].stem
    return CSource(name, project, read_declarations(project))
