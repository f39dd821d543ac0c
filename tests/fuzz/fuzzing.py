"""Mutation fuzzing of the frame and table parsers of the host, and of the firmware under sanitizers.

Most mutants get a valid CRC again, so that they reach a parser. Host and firmware must agree on which
frames and tables are valid, and on what a valid table computes.
"""

import json
import random
import struct
import subprocess
import zlib
from collections import Counter
from contextlib import suppress
from functools import cache

import numpy as np
from cobs import cobs

from rig.bench.firmware import read_sources
from rig.bench.wire import frames
from rig.bench.wire.frames import Frame
from rig.bench.wire.protocol import NEVER, REPLY_FLAG, Request, Result
from rig.errors import InputError
from rig.properties.flaws import append_crc, build_invalid_images
from rig.properties.sanitizers import build_sanitized_core
from rig.properties.tables import build_boundary_ensemble, build_dense_program, build_full_tree, build_table
from rig.relay import layout
from rig.relay.ensemble import Ensemble
from rig.relay.reference import compute_features, execute_table
from rig.relay.table import SettingGroup, Table

BATCH_SIZE = 5000
_BOUNDARY_VALUES = (
    0,
    1,
    2,
    3,
    4,
    8,
    9,
    12,
    13,
    16,
    17,
    127,
    128,
    254,
    255,
    1024,
    1025,
    2**15,
    2**16 - 1,
    2**30,
    2**32 - 1,
)
_CODES = np.random.default_rng(0).integers(-32768, 32768, (6, layout.MAX_INPUTS)).astype(np.int16)
_JSON_VALUES = (
    None,
    -1,
    0,
    1e308,
    float("nan"),
    "",
    "x" * 1000,
    [],
    {},
    [[]],
    {"": {}},
    True,
    10**400,
    "\ud800",
)


def build_host_firmware(sources=None):
    return build_sanitized_core(sources or read_sources()).path


@cache
def _build_seed_tables():
    tables = []
    for seed in range(40):
        inputs, classes = 1 + seed % layout.MAX_INPUTS, (2, 3, 5, 16)[seed % 4]
        program = build_dense_program(inputs, seed % 7, seed, use_unreduced_operands=False)
        rows = compute_features(program, _CODES[None, :, :inputs])[0]
        groups = [
            SettingGroup(build_boundary_ensemble(rows, classes, seed % 5, 3, k)) for k in range(1 + seed % 2)
        ]
        tables.append(build_table(program, groups, seed % 2))
    # Wide enough to need jumps.
    wide = Ensemble.from_nodes([build_full_tree(9, program.feature_count, 2, 0)], (0, 0))
    return [*tables, build_table(program, [SettingGroup(wide)])]


@cache
def _build_seed_images():
    return [table.image for table in _build_seed_tables()] * 2 + list(
        build_invalid_images(_build_seed_tables()[9]).values()
    )


def mutate_bytes(content, rng, unit=1):
    """Return `content` with random mutations. Its length stays a multiple of `unit`."""
    content = bytearray(content or bytes(unit))
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        offset, choice = rng.randrange(len(content)), rng.random()
        start, size = offset - offset % unit, unit * rng.randint(1, 8)
        if choice < 0.35:
            content[offset] ^= 1 << rng.randrange(8)
        elif choice < 0.55:
            content[offset] = (content[offset] + rng.choice((1, -1))) % 256
        elif choice < 0.85:
            width = rng.choice((1, 2, 4))
            offset -= offset % width
            content[offset : offset + width] = rng.choice(_BOUNDARY_VALUES).to_bytes(4, "little")[
                : len(content[offset : offset + width])
            ]
        elif choice < 0.9 and len(content) > size:
            del content[start : start + size]
        elif choice < 0.95:
            content[start:start] = content[start : start + size] * rng.choice((1, 1, 40))
        else:
            content[start:start] = rng.randbytes(size)
    return bytes(content)


def _build_requests(image):
    """Return the requests that upload `image` and run a short shot."""
    inputs = min(max(image[5:6] or b"\1"), layout.MAX_INPUTS) or 1
    loads = [
        (Request.LOAD, struct.pack("<I", offset) + image[offset : offset + 244])
        for offset in range(0, len(image), 244)
    ]
    return [
        *loads,
        (Request.COMMIT, b""),
        (Request.START, frames.pack("start", mode=0, group=0, period_ticks=NEVER, marker_sample=1)),
        (Request.SAMPLES, bytes(4) + _CODES[:, :inputs].tobytes()),
        (Request.FINISH, b""),
    ]


def _encode_requests(requests):
    return b"".join(
        frames.encode(Frame(request_type, k % 256, body)) for k, (request_type, body) in enumerate(requests)
    )


def _attach_description(image):
    """Return `image` with the CRC of a description that matches its header, and that description."""
    if len(image) < layout.HEADER.size:
        return append_crc(image), b""
    description = _build_description(*image[5:8], min(int.from_bytes(image[18:20], "little"), 9))
    return append_crc(image[:20] + struct.pack("<I", zlib.crc32(description)) + image[24:]), description


@cache
def _build_description(inputs, features, classes, groups):
    values = _build_seed_tables()[0].description.model_dump()
    values["acquisition"]["full_scale"] = dict.fromkeys(map(str, range(inputs)), 1)
    values |= {"features": [{"name": ""}] * features, "classes": [""] * classes, "groups": [""] * groups}
    return json.dumps(values).encode()


def generate_table_mutant(rng):
    image = mutate_bytes(rng.choice(_build_seed_images())[:-4], rng, 4)
    if len(image) >= 12 and rng.random() < 0.9:
        image = image[:8] + struct.pack("<I", len(image) + 4) + image[12:]
    return _attach_description(image)


def generate_frame_mutant(rng):
    """Return a random request sequence, corrupted before or after CRC computation."""
    *upload, start, samples, finish = _build_requests(rng.choice(_build_seed_tables()[:16]).image)
    start = (start[0], frames.pack("start", mode=rng.randrange(8), group=0, period_ticks=50, marker_sample=1))
    others = [(Request.GROUP, bytes(6)), (Request.PROBE, bytes(2)), (rng.randrange(12), b""), samples]
    others += [(rng.randrange(256), rng.randbytes(rng.choice((4, 247, 248, 249, 250)))), start, finish]
    requests = [*upload * (rng.random() < 0.2), *(rng.choice(others) for _ in range(rng.randint(1, 4)))]
    if rng.random() < 0.2:
        width = len(samples[1]) // len(_CODES)
        requests += [start, *((samples[0], struct.pack("<I", 15 * k) + bytes(15 * width)) for k in range(10))]
    offset = rng.randrange(len(requests))
    requests[offset] = (requests[offset][0], mutate_bytes(requests[offset][1], rng))
    wire = _encode_requests(requests)
    return (mutate_bytes(wire, rng) if rng.random() < 0.5 else wire) + frames.DELIMITER


def _run_firmware(program, inputs):
    stdin = b"".join(struct.pack("<I", len(wire)) + wire for wire in inputs)
    process = subprocess.run([program], input=stdin, capture_output=True, timeout=120)
    assert process.returncode == 0, process.stderr.decode()[:3000]
    offset = 0
    for _ in inputs:
        (length,) = struct.unpack_from("<I", process.stdout, offset)
        yield frames.Decoder().feed(process.stdout[offset + 4 : offset + 4 + length])
        offset += 4 + length


def _decode_valid_frames(wire):
    """Yield the frames in `wire` that are valid according to docs/protocol.md."""
    for segment in wire.split(frames.DELIMITER)[:-1]:
        with suppress(cobs.DecodeError):
            content = cobs.decode(segment)
            if 6 <= len(content) <= 254 and content[-4:] == struct.pack("<I", zlib.crc32(content[:-4])):
                yield Frame(content[0], content[1], content[2:-4])


def fuzz_frames(program, count, seed):
    """Run `count` frame mutants through `program`, and return the counts of the reply results."""
    rng, results = random.Random(seed), Counter()
    for first in range(0, count, BATCH_SIZE):
        inputs = [generate_frame_mutant(rng) for _ in range(min(BATCH_SIZE, count - first))]
        for wire, replies in zip(inputs, _run_firmware(program, inputs), strict=True):
            decoder, split_offset = frames.Decoder(), rng.randrange(len(wire))
            host_frames = iter(decoder.feed(wire[:split_offset]) + decoder.feed(wire[split_offset:]))
            valid_frames = list(_decode_valid_frames(wire))
            # The host also accepts a frame that follows debug text, so it may find more.
            assert all(frame in host_frames for frame in valid_frames), f"host misses a frame in {wire.hex()}"
            expected_replies = [(frame.type | REPLY_FLAG, frame.sequence) for frame in valid_frames]
            assert [reply[:2] for reply in replies] == expected_replies, (
                f"the firmware's replies are incorrect for {wire.hex()}"
            )
            results.update(Result(reply.body[0]).name for reply in replies)
    return results


def fuzz_tables(program, count, seed):
    """Run `count` table mutants through `program`, and return the counts of the COMMIT results."""
    rng, result_counts = random.Random(seed), Counter()
    for first in range(0, count, BATCH_SIZE):
        mutants = [generate_table_mutant(rng) for _ in range(min(BATCH_SIZE, count - first))]
        replies_by_mutant = _run_firmware(
            program, [_encode_requests(_build_requests(image)) for image, _ in mutants]
        )
        for (image, description), replies in zip(mutants, replies_by_mutant, strict=True):
            commit_result = Result(replies[-4].body[0])
            result_counts[commit_result.name] += 1
            _compare_with_host(image, description, commit_result, replies[-1].body[6:])
    return result_counts


def _compare_with_host(image, description, commit_result, status):
    try:
        table = Table.from_bytes(image + description)
    except InputError as error:
        host_error = str(error)
    else:
        assert commit_result == Result.OK, f"only the host accepts {image.hex()}"
        digest = execute_table(table, _CODES[None, :, : table.program.input_count]).compute_digest(0)
        assert frames.unpack("status", status)[0]["digest"] == digest, (
            f"host and firmware digests differ on {image.hex()}"
        )
        return
    assert commit_result != Result.OK or "beyond 32 bits" in host_error, (
        f"only the host says {host_error} of {image.hex()}"
    )


def _insert_unusual_value(values, rng):
    if isinstance(values, dict | list) and values and rng.random() < 0.8:
        key = rng.choice(list(values) if isinstance(values, dict) else range(len(values)))
        values[key] = _insert_unusual_value(values[key], rng)
        return values
    return rng.choice(_JSON_VALUES)


def fuzz_table_files(count, seed):
    """Parse `count` corrupt table files, which may raise only InputError. Return the number accepted."""
    rng, accepted_count = random.Random(seed), 0
    for _ in range(count):
        table, choice = rng.choice(_build_seed_tables()), rng.randrange(4)
        text = table.to_bytes()[len(table.image) :]
        text = (
            mutate_bytes(text, rng)
            if choice
            else json.dumps(_insert_unusual_value(json.loads(text), rng)).encode()
        )
        content = (
            append_crc(table.image[:20] + struct.pack("<I", zlib.crc32(text)) + table.image[24:-4]) + text
        )
        try:
            Table.from_bytes(
                mutate_bytes(table.to_bytes(), rng)[: rng.choice((None, 9, 30))] if choice == 1 else content
            )
        except InputError:
            continue
        accepted_count += 1
    return accepted_count
