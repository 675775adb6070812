"""Which files may be deferred, judged by what the libraries do with seeded damage."""

import io
import random
import struct
import warnings
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import io as tv_io
from torchvision import transforms as v1

from support.common import dataset_of
from support.private.decoding import _core

from fastload import DataLoader

cv2 = pytest.importorskip("cv2")
MOST = 1 << 20  # Pixels.


def encoded(format, mode="RGB", size=(45, 37), **options):
    noise = np.random.default_rng(0).integers(0, 256, (9, 11, 3), np.uint8)
    stream = io.BytesIO()
    Image.fromarray(noise).resize(size).convert(mode).save(stream, format, **options)
    return stream.getvalue()


def segment(marker, body):
    return bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body


def with_note(marker, body):
    plain = encoded("JPEG")
    return plain[:2] + segment(marker, body) + plain[2:]


def exif(kind, count):
    entries = struct.pack(">HHII", 0x11A, kind, count, 38) + struct.pack(">HHII", 0x128, 3, 1, 0)
    return b"Exif\0\0MM\0*\0\0\0\x08\0\x02" + entries + struct.pack(">III", 0, 72, 1)


def chunks_of(png):
    chunks, at = [], 8
    while at < len(png):
        (length,) = struct.unpack_from(">I", png, at)
        chunks.append((png[at + 4 : at + 8], png[at + 8 : at + 8 + length]))
        at += length + 12
    return chunks


def png_of(chunks):
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        for name, body in chunks
    )


RESOURCES = b"Photoshop 3.0\0" + b"8BIM\x04\x04\0\0\0\0\0\x03abc\0"
JPEGS = [
    encoded("JPEG"),
    encoded("JPEG", "L", optimize=True),
    encoded("JPEG", subsampling=0, restart_marker_blocks=2, icc_profile=b"colours"),
    encoded("JPEG", progressive=True),
    encoded("JPEG", "L", progressive=True),
    encoded("JPEG", progressive=True, subsampling=1, restart_marker_rows=1),
    with_note(0xE1, exif(5, 1)),
    with_note(0xED, RESOURCES),
]
PNGS = [
    encoded("PNG"),
    encoded("PNG", "L", dpi=(72, 72)),
    encoded("PNG", "P", transparency=3),
    encoded("PNG", "1"),
    encoded("PNG", "RGBA", icc_profile=b"colours"),
    cv2.imencode(".png", np.arange(300, dtype=np.uint8).reshape(10, 10, 3))[1].tobytes(),
]
NOTES_THAT_PILLOW_REFUSES = [
    with_note(0xE0, b"JFIF\0\1"),
    with_note(0xE1, exif(7, 1)),
    with_note(0xE2, b"ICC_PROFILE\0\1"),
    with_note(0xED, RESOURCES + b"8BIM\x04\x04"),
    with_note(0xEE, b"Adobe\0"),
]
NAMES = b"PLTE tRNS bKGD gAMA sBIT hIST sPLT tIME eXIf tEXt iTXt cICP IHDR IDAT abcd abCd ABCD"


def by_pillow(contents):
    return Image.open(io.BytesIO(contents)).convert("RGB")


def by_opencv(contents):
    return cv2.imdecode(np.frombuffer(contents, np.uint8), cv2.IMREAD_COLOR)


def by_torchvision(contents):
    return tv_io.decode_image(torch.frombuffer(bytearray(contents), dtype=torch.uint8))


def refuses(read, contents):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return read(contents) is None
        except Exception:
            return True


def refusers(contents):
    return [x.__name__ for x in (by_pillow, by_opencv, by_torchvision) if refuses(x, contents)]


def damaged_jpeg(rng):
    """Most of the damage is just after a marker, where the headers and the tables are."""
    data = bytearray(rng.choice(JPEGS))
    markers = [i for i in range(len(data) - 1) if data[i] == 0xFF and data[i + 1]]
    for _ in range(rng.choice([1, 1, 2])):
        at = rng.choice(markers) + rng.randrange(rng.choice([6, 16, 40, 400]))
        at %= len(data) - 1
        value = rng.choice([0, 1, 2, 4, 17, 64, 0xFF, data[at] ^ 1, rng.randrange(256)])
        data[at : at + rng.choice([0, 1, 1, 1, 1, 1, 1, 9])] = [value]
    return bytes(data[: rng.randrange(1, len(data))] if rng.random() < 0.03 else data)


def damaged_png(rng):
    """The CRCs are mostly right, and the compressed data is changed only under a wrong one."""
    chunks = chunks_of(rng.choice(PNGS))
    at, kind = rng.randrange(1, len(chunks)), rng.randrange(6)
    name, body = chunks[at]
    if kind == 0:
        data = bytearray(png_of(chunks))
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        return bytes(data)
    if kind == 1:
        return png_of(chunks)[: -rng.randrange(1, 40)]
    if kind == 2 and name == b"IDAT":
        method = rng.choice([8 + 16 * rng.randrange(9), rng.randrange(256)])
        flags = rng.choice([-(method << 8) % 31, rng.randrange(256)])
        chunks[at] = name, bytes([method, flags]) + body[2:]
    elif kind == 3:
        chunks.insert(rng.randrange(len(chunks)), chunks.pop(at))
    elif kind == 4 and name != b"IDAT":
        chunks[at] = name, rng.choice([body[:-1], body + b"\1", b""])
    else:
        name = rng.choice(NAMES.split())
        size = 0 if name == b"IDAT" else rng.choice([0, 1, 2, 3, 4, 6, 7, 13, 30])
        chunks.insert(at, (name, rng.randbytes(size)))
    return png_of(chunks)


def test_sound_files_are_accepted_up_to_the_limit_of_pixels():
    assert chunks_of(PNGS[-1])[1][1][0] < 0x78  # libpng gives a small image a small window.
    for contents in JPEGS + PNGS:
        assert not refusers(contents)
        assert _core.is_sure_to_decode(contents, MOST)
        assert not _core.is_sure_to_decode(contents, 99)
    assert not any(_core.is_sure_to_decode(x, MOST) for x in (b"", b"\xff\xd8\xff", encoded("GIF")))


@pytest.mark.parametrize("damaged", [damaged_jpeg, damaged_png])
def test_no_library_refuses_a_file_that_is_sure_to_decode(damaged):
    rng = random.Random(0)
    files = [damaged(rng) for _ in range(3000)]
    accepted = [x for x in files if _core.is_sure_to_decode(x, MOST)]
    assert 200 < len(accepted) < 2800
    assert [(x, names) for x in accepted if (names := refusers(x))] == []


def test_a_png_whose_matches_may_outreach_its_window_is_not_sure():
    head = chunks_of(encoded("PNG", size=(200, 150)))[0]
    rows = (b"\0" + random.Random(0).randbytes(600)) * 150
    contents = png_of([head, (b"IDAT", b"\x08\x1d" + zlib.compress(rows)[2:]), (b"IEND", b"")])
    assert refuses(by_opencv, contents) and not refuses(by_pillow, contents)
    assert not _core.is_sure_to_decode(contents, MOST)


def test_a_note_that_pillow_cannot_parse_is_not_sure():
    for contents in NOTES_THAT_PILLOW_REFUSES:
        assert not _core.is_sure_to_decode(contents, MOST)


def test_an_image_folder_refuses_what_pillow_refuses(tmp_path):
    rng = random.Random(1)
    files = [damaged(rng) for damaged in (damaged_jpeg, damaged_png) for _ in range(400)]
    files = [x for x in files + NOTES_THAT_PILLOW_REFUSES if refuses(by_pillow, x)]
    assert len(files) > 200
    paths = [tmp_path / f"{number}.jpg" for number in range(len(files) + 1)]
    for path, contents in zip(paths, [*files, JPEGS[0]], strict=True):
        path.write_bytes(contents)
    dataset = dataset_of(paths, v1.Compose([v1.CenterCrop(2), v1.PILToTensor()]), tmp_path)
    batches, delivered = iter(DataLoader(dataset, 1)), []
    for number in range(len(paths)):
        if not refuses(lambda _: next(batches), None):
            delivered.append(number)
    assert delivered == [len(files)]
