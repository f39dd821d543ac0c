"""The addresses of control blocks, and the positions of data set members, from an SCL file."""

import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree
from open61850 import scl

from rig.bench.iec61850.sections import Profile
from rig.errors import InputError
from rig.files import hash_bytes, read_bytes

MAX_SCL_BYTES = 200_000_000
#: The attribute that carries the state of a data object of the classes ACT and ACD, or SPS.
_STATE_ATTRIBUTES = ("general", "stVal")


class SclFile:
    def __init__(self, path: Path) -> None:
        content = read_bytes(path, MAX_SCL_BYTES)
        self.path, self.sha256 = path, hash_bytes(content)
        try:
            # open61850's parser expands entities, so it gets only a file that declares none.
            self._root: Element = ElementTree.fromstring(content, forbid_dtd=True)
            if self._root.tag.rpartition("}")[2] != "SCL":
                raise ValueError("its root element is not SCL")
            source: Any = io.BytesIO(content)
            self._ieds = scl.load_ieds(source)
        except DefusedXmlException:
            raise InputError(
                f"{path}: has a DOCTYPE or entity declaration, which SCL does not use."
            ) from None
        except (ParseError, ValueError, LookupError, OverflowError) as error:
            raise InputError(f"{path}: is not a valid SCL file: {error}.") from None

    def find_stream(self, name: str, location: str) -> tuple[dict[str, Any], Profile | None]:
        """Return the keys of a [[streams]] entry for the SampledValueControl `name`, and its profile."""
        block = self._find_block(name, [block for ied in self._ieds for block in ied.sv_controls], location)
        values = {"sv_id": block.sv_id, "conf_rev": block.conf_rev}
        if address := block.address:
            values |= {key: getattr(address, key) for key in ("mac", "app_id", "vlan_id", "vlan_priority")}
        data_set = self._find_data_set(block)
        # A data set lists either each channel, or each channel's value and quality.
        classes = (
            [member.ln_class for member in data_set.members if member.da_name != "q"] if data_set else []
        )
        if classes and classes != ["TCTR"] * 4 + ["TVTR"] * 4:
            raise InputError(
                f"{location}: the data set of {name} in {self.path.name} has {len(classes)} channels "
                f"({' '.join(classes[:16])}). Only four currents followed by four voltages can be published."
            )
        if block.smp_mod not in ("SmpPerPeriod", "SmpPerSec"):
            raise InputError(f"{location}: {name} has smpMod {block.smp_mod}, which cannot be published.")
        is_per_cycle = block.smp_mod == "SmpPerPeriod"
        return values, Profile(block.smp_rate, is_per_cycle, block.nof_asdu) if block.smp_rate else None

    def find_output(self, name: str, member: object, location: str) -> dict[str, Any]:
        """Return the keys of an [outputs] entry for the GSEControl `name`, with `member` as indices."""
        blocks = [block for ied in self._ieds for block in ied.goose_controls]
        block = self._find_block(name, blocks, location)
        values = {"gocb_ref": block.gocb_ref, "conf_rev": block.conf_rev, "member": member}
        if block.address:
            values |= {"mac": block.address.mac, "app_id": block.address.app_id}
        if isinstance(member, str):
            values["member"] = self._find_member(block, member, location)
        return values

    def _find_block(self, name: str, blocks: Sequence[Any], location: str) -> Any:
        """Return the one of `blocks` that `name` denotes: NAME, IED/NAME or IED/LD/NAME."""
        full_names = [f"{block.ied_name}/{block.ld_inst}/{block.name}" for block in blocks]
        matches = {
            full_name: block
            for full_name, block in zip(full_names, blocks, strict=True)
            if name in (block.name, f"{block.ied_name}/{block.name}", full_name)
        }
        if len(matches) != 1:
            raise InputError(
                f"{location}: {name!r} matches {len(matches)} control blocks of this kind in "
                f"{self.path.name}. Give one of: {', '.join(list(matches or full_names)[:20]) or 'none'}."
            )
        return next(iter(matches.values()))

    def _find_data_set(self, block: Any) -> Any:
        data_sets = (data_set for ied in self._ieds for data_set in ied.data_sets)
        key = (block.domain, "LLN0", block.dat_set)
        return next((item for item in data_sets if (item.domain, item.ln, item.name) == key), None)

    def _find_member(self, block: Any, name: str, location: str) -> tuple[int, ...]:
        """Return the indices of the attribute `name`, [LD/]LN.DO[.DA], in the data set of `block`."""
        data_set = self._find_data_set(block)
        indices_by_name: dict[str, tuple[int, ...]] = {}
        for index, member in enumerate(data_set.members if data_set else ()):
            prefix = f"{member.ld_inst}/{member.ln}.{member.do_name}"
            if member.da_name:
                indices_by_name[f"{prefix}.{member.da_name}"] = (index,)
                continue
            for position, attribute in enumerate(self._list_attributes(block.ied_name, member)):
                indices_by_name[f"{prefix}.{attribute}"] = (index, position)
        spellings = {name, *(f"{name}.{attribute}" for attribute in _STATE_ATTRIBUTES)}
        matches = [key for key in indices_by_name if spellings & {key, key.partition("/")[2]}]
        if len(matches) != 1:
            raise InputError(
                f"{location}: member {name!r} matches {len(matches)} attributes in the data set of "
                f"{block.name}. Give an index, or one of: "
                f"{', '.join((matches or list(indices_by_name))[:20]) or 'none'}."
            )
        return indices_by_name[matches[0]]

    def _list_attributes(self, ied_name: str, member: Any) -> list[str]:
        """Return the attributes in the structure of a data object `member`; none if its type is unknown."""

        def find_child(parent: Element, path: str, **attributes: str) -> Element:
            return next(
                child
                for child in parent.iterfind(path)
                if all(child.get(key, "") == value for key, value in attributes.items())
            )

        with suppress(StopIteration):
            ied = find_child(self._root, "{*}IED", name=ied_name)
            device = find_child(ied, ".//{*}LDevice", inst=member.ld_inst)
            node = find_child(device, "*", prefix=member.prefix, lnClass=member.ln_class, inst=member.ln_inst)
            node_type = find_child(self._root, "{*}DataTypeTemplates/{*}LNodeType", id=node.get("lnType", ""))
            type_id = find_child(node_type, "{*}DO", name=member.do_name).get("type", "")
            object_type = find_child(self._root, "{*}DataTypeTemplates/{*}DOType", id=type_id)
            if object_type.find("{*}SDO") is None:
                attributes = object_type.iterfind("{*}DA")
                return [item.get("name", "") for item in attributes if item.get("fc") == member.fc]
        return []
