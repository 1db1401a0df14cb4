"""Struct offsets and enum values from the running kernel's BTF."""

import ctypes as ct
from collections.abc import Iterator

from allocwatch.kernel.libbpf import library

VMLINUX = "/sys/kernel/btf/vmlinux"

_STRUCT, _ENUM, _TYPEDEF, _FUNCTION = 4, 6, 8, 12
_HEADER_SIZE = 12


class Btf:
    def __init__(self, path: str = VMLINUX) -> None:
        self._lib = library()
        self._handle = self._lib.btf__parse(path.encode(), None)
        if not self._handle:
            raise OSError(ct.get_errno(), f"libbpf cannot parse {path}")

    def offset(self, path: str) -> int | None:
        """Of a member such as "task_struct.se.cfs_rq", in bytes; None if this kernel lacks it."""
        bits = self.bit_offset(path)
        return None if bits is None else bits // 8

    def bit_offset(self, path: str) -> int | None:
        struct, *members = path.split(".")
        type_id: int | None = self._find(struct, _STRUCT)
        bits = 0
        for member in members:
            found = self._member(type_id, member) if type_id else None
            if found is None:
                return None
            type_id, bits = found[0], bits + found[1]
        return bits

    def enum(self, name: str) -> dict[str, int]:
        type_id = self._find(name, _ENUM)
        entries = self._entries(type_id, words=2) if type_id else ()
        return {self._name(entry[0]): entry[1] for entry in entries}

    def tracepoint(self, name: str) -> int | None:
        return self._find(f"btf_trace_{name}", _TYPEDEF)

    def iterator(self, name: str) -> int | None:
        return self._find(f"bpf_iter_{name}", _FUNCTION)

    def arguments(self, tracepoint: str) -> int | None:
        """How many a tracepoint has; None if this kernel lacks it."""
        if not (type_id := self.tracepoint(tracepoint)):
            return None
        pointer = self._lib.btf__type_by_id(
            self._handle, self._lib.btf__resolve_type(self._handle, type_id)
        )
        prototype = ct.c_uint32.from_address(pointer + 8).value
        # The first parameter is the tracer's own.
        return len(list(self._entries(prototype, words=2))) - 1

    def _find(self, name: str, kind: int) -> int | None:
        type_id: int = self._lib.btf__find_by_name_kind(self._handle, name.encode(), kind)
        return type_id if type_id > 0 else None

    def _name(self, offset: int) -> str:
        name: bytes = self._lib.btf__name_by_offset(self._handle, offset)
        return name.decode()

    def _entries(self, type_id: int, words: int) -> Iterator[list[int]]:
        """The records that follow a type's header: an enum's values, or a struct's members."""
        address = self._lib.btf__type_by_id(self._handle, type_id)
        count = ct.c_uint32.from_address(address + 4).value & 0xFFFF
        for i in range(count):
            yield list((ct.c_uint32 * words).from_address(address + _HEADER_SIZE + 4 * words * i))

    def _member(self, type_id: int, wanted: str) -> tuple[int, int] | None:
        """Its type and its offset in bits, looking into unnamed structs and unions."""
        for name, member_type, position in self._entries(type_id, words=3):
            resolved = self._lib.btf__resolve_type(self._handle, member_type)
            # The top byte is a bit field's width.
            bits = position & 0xFFFFFF
            if self._name(name) == wanted:
                return resolved, bits
            if (
                not name
                and self._is_composite(resolved)
                and (inner := self._member(resolved, wanted))
            ):
                return inner[0], bits + inner[1]
        return None

    def _is_composite(self, type_id: int) -> bool:
        address = self._lib.btf__type_by_id(self._handle, type_id)
        return (ct.c_uint32.from_address(address + 4).value >> 24) & 0x1F in (_STRUCT, _STRUCT + 1)
