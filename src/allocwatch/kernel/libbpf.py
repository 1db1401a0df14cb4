"""The few libbpf calls that allocwatch makes. Unlike bcc, libbpf is small enough to keep loaded."""

import ctypes as ct
import errno
import os
from collections.abc import Callable, Iterator, Mapping
from functools import cache

_ON_RECORD = ct.CFUNCTYPE(ct.c_int, ct.c_void_p, ct.c_void_p, ct.c_size_t)
_P, _INT, _U32 = ct.c_void_p, ct.c_int, ct.c_uint32
_SIGNATURES = {
    "btf__parse": (_P, [ct.c_char_p, _P]),
    "btf__find_by_name_kind": (_INT, [_P, ct.c_char_p, _U32]),
    "btf__type_by_id": (_P, [_P, _U32]),
    "btf__resolve_type": (_INT, [_P, _U32]),
    "btf__name_by_offset": (ct.c_char_p, [_P, _U32]),
    "bpf_prog_load": (_INT, [_INT, ct.c_char_p, ct.c_char_p, ct.c_char_p, ct.c_size_t, _P]),
    "bpf_raw_tracepoint_open": (_INT, [ct.c_char_p, _INT]),
    "bpf_link_create": (_INT, [_INT, _INT, _INT, _P]),
    "bpf_iter_create": (_INT, [_INT]),
    "bpf_map_update_elem": (_INT, [_INT, ct.c_char_p, ct.c_char_p, ct.c_uint64]),
    "bpf_map_delete_elem": (_INT, [_INT, ct.c_char_p]),
    "bpf_map_lookup_batch": (_INT, [_INT, _P, _P, _P, _P, _P, _P]),
    "bpf_map_lookup_and_delete_batch": (_INT, [_INT, _P, _P, _P, _P, _P, _P]),
    "ring_buffer__new": (_P, [_INT, _ON_RECORD, _P, _P]),
    "ring_buffer__add": (_INT, [_P, _INT, _ON_RECORD, _P]),
    "ring_buffer__poll": (_INT, [_P, _INT]),
    "ring_buffer__consume": (_INT, [_P]),
    "ring_buffer__free": (None, [_P]),
}
_BATCH_BYTES = 1 << 16
_BPF_NOEXIST = 1
_PROG_TYPE_TRACING = 26
_TRACE_RAW_TP, _TRACE_ITER = 23, 28
_LOG_BYTES = 1 << 24


@cache
def library() -> ct.CDLL:
    lib = ct.CDLL("libbpf.so.1", use_errno=True)
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(lib, name)
        function.restype, function.argtypes = result, arguments
    return lib


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(-result, os.strerror(-result))
    return result


class _LoadOptions(ct.Structure):
    """`struct bpf_prog_load_opts` as of libbpf 1.0. Later versions accept it by its size."""

    _fields_ = (
        ("sz", ct.c_size_t),
        ("attempts", _INT),
        ("expected_attach_type", _INT),
        ("unused_prog", _U32 * 4),
        ("attach_btf_id", _U32),
        ("unused_attach", _U32 * 2),
        ("unused_info", ct.c_uint64 * 5),
        ("log_level", _U32),
        ("log_size", _U32),
        ("log_buf", _P),
    )


def attach_btf_tracepoint(
    name: str, instructions: bytes, btf_id: int, programs: list[int] | None = None
) -> int:
    """Load a program that may read kernel structs directly, which bcc cannot; return its link.

    The program's own descriptor is added to `programs`.
    """
    program = _load(name, instructions, _TRACE_RAW_TP, btf_id)
    if programs is not None:
        programs.append(program)
    return _checked(library().bpf_raw_tracepoint_open(None, program))


def attach_iterator(name: str, instructions: bytes, btf_id: int, programs: list[int]) -> int:
    """Likewise. The link is for `iterate`."""
    programs.append(program := _load(name, instructions, _TRACE_ITER, btf_id))
    return _checked(library().bpf_link_create(program, 0, _TRACE_ITER, None))


def iterate(link: int) -> bytes:
    """Run an iterator's program over all its objects, and return what it wrote."""
    with open(_checked(library().bpf_iter_create(link)), "rb", buffering=0) as output:
        return output.readall()


def _load(name: str, instructions: bytes, attach_type: int, btf_id: int) -> int:
    log = ct.create_string_buffer(_LOG_BYTES)
    options = _LoadOptions(
        sz=ct.sizeof(_LoadOptions),
        expected_attach_type=attach_type,
        attach_btf_id=btf_id,
        log_size=_LOG_BYTES,
        log_buf=ct.addressof(log),
    )
    program: int = library().bpf_prog_load(
        _PROG_TYPE_TRACING,
        name.encode(),
        b"GPL",
        instructions,
        len(instructions) // 8,
        ct.byref(options),
    )
    if program < 0:
        reason = "; ".join(log.value.decode(errors="replace").splitlines()[-3:-1])
        raise OSError(-program, f"{name} was refused: {reason or os.strerror(-program)}")
    return program


def may_use_maps() -> bool:
    """Whether a call gets far enough to be refused for its bad descriptor."""
    return bool(library().bpf_map_delete_elem(-1, b"") != -errno.EPERM)


class Map:
    def __init__(self, fd: int, key_size: int, value_size: int) -> None:
        self._fd = fd
        self._key_size = key_size
        self._value_size = value_size
        self._batch = _BATCH_BYTES // (key_size + value_size)
        self._keys = ct.create_string_buffer(self._batch * key_size)
        self._values = ct.create_string_buffer(self._batch * value_size)

    def batches(self, delete: bool = False) -> Iterator[tuple[memoryview, memoryview]]:
        """All keys and values, packed. Each batch is valid until the next is asked for."""
        lib = library()
        call = lib.bpf_map_lookup_and_delete_batch if delete else lib.bpf_map_lookup_batch
        position = ct.c_uint64()
        start = None
        while True:
            count = _U32(self._batch)
            result = call(
                self._fd, start, ct.byref(position), self._keys, self._values, ct.byref(count), None
            )
            if result != -errno.ENOENT:
                _checked(result)
            yield (
                memoryview(self._keys).cast("B")[: count.value * self._key_size],
                memoryview(self._values).cast("B")[: count.value * self._value_size],
            )
            if result:
                return
            start = ct.byref(position)

    def insert(self, key: bytes) -> bool:
        """Add a key with a value of zeros. False if it is there, or the map is full."""
        value = bytes(self._value_size)
        return not library().bpf_map_update_elem(self._fd, key, value, _BPF_NOEXIST)

    def update(self, key: bytes, value: bytes) -> None:
        _checked(library().bpf_map_update_elem(self._fd, key, value, 0))

    def delete(self, key: bytes) -> None:
        library().bpf_map_delete_elem(self._fd, key)


class Rings:
    """Ring buffers, each with a function that takes its records."""

    def __init__(self, takers: Mapping[int, Callable[[bytes], None]]) -> None:
        self._callbacks = {fd: self._callback(take) for fd, take in takers.items()}
        (first, callback), *others = self._callbacks.items()
        self._handle = library().ring_buffer__new(first, callback, None, None)
        _checked(0 if self._handle else -ct.get_errno())
        for fd, callback in others:
            _checked(library().ring_buffer__add(self._handle, fd, callback, None))

    @staticmethod
    def _callback(take: Callable[[bytes], None]) -> object:
        def on_record(_context: int, data: int, size: int) -> int:
            take(ct.string_at(data, size))
            return 0

        return _ON_RECORD(on_record)

    def poll(self, seconds: float) -> None:
        """Take what is there, or else wait up to `seconds` for a record or a signal."""
        if not _checked(library().ring_buffer__consume(self._handle)) and seconds > 0:
            result = library().ring_buffer__poll(self._handle, int(seconds * 1000) + 1)
            if result != -errno.EINTR:
                _checked(result)

    def close(self) -> None:
        library().ring_buffer__free(self._handle)
