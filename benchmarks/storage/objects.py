"""Times an epoch from a bucket beside WebDataset and litdata, on SeaweedFS with a delay added.

All three read JPEGs with a short side of 256, each from its own format. Every run is a new process
with nothing on its local disk, and is timed from making the dataset.
"""

import argparse
import contextlib
import io
import itertools
import json
import multiprocessing
import os
import socket
import statistics
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import photos, workloads
from benchmarks.harness.contenders import BATCH_SIZE, CACHE_SIZE, PEERS, folder_dataset
from benchmarks.storage import s3_server
from benchmarks.storage.s3_server import BUCKET

_SHARDS = 12
_WORKERS = {"WebDataset": (2, 3, 4), "litdata": (2, 3, 4), "fastload": (0,)}


def _relay(listener: socket.socket, port: int, seconds: float) -> None:
    """Holds back each request for a round trip. Answers pass at full speed."""

    def requests(client: socket.socket, server: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while piece := client.recv(1 << 16):
                time.sleep(seconds if piece.startswith((b"GET ", b"HEAD ")) else 0)
                server.sendall(piece)
            server.shutdown(socket.SHUT_RDWR)

    def answers(client: socket.socket, server: socket.socket) -> None:
        out, into = os.pipe()
        with client, server, contextlib.suppress(OSError):
            while length := os.splice(server.fileno(), into, 1 << 20):
                while length:
                    length -= os.splice(out, client.fileno(), length)
        os.close(out)
        os.close(into)

    while True:
        ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for end, work in zip(ends, (requests, answers), strict=True):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=work, args=ends, daemon=True).start()


@contextlib.contextmanager
def _delayed(port: int, seconds: float) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
        relay = multiprocessing.get_context("fork").Process(
            target=_relay, args=(listener, port, seconds)
        )
        relay.start()
        try:
            yield listener.getsockname()[1]
        finally:
            relay.kill()


def _write_formats(root: Path, out: Path) -> None:
    sys.path.append(str(PEERS / "litdata"))
    from litdata.streaming import Cache

    import fastload

    fastload.build_cache(root, out / "fastload", CACHE_SIZE, progress=False)
    files = photos.find(Path(workloads.resized_files(str(root))))
    (out / "WebDataset").mkdir()
    for number in range(_SHARDS):
        with tarfile.open(out / "WebDataset" / f"{number}.tar", "w") as tar:
            for file in files[number::_SHARDS]:
                tar.add(file, file.name)
                label = tarfile.TarInfo(f"{file.stem}.cls")
                label.size = 1
                tar.addfile(label, io.BytesIO(b"0"))
    chunks = Cache(str(out / "litdata"), chunk_size=-(-len(files) // _SHARDS))
    for number, file in enumerate(files):
        chunks[number] = {"image": file.read_bytes(), "label": 0}
    chunks.done()
    chunks.merge()


def _loader(name: str, workers: int, transform: Any) -> Any:
    import torch
    from PIL import Image

    url = f"s3://{BUCKET}/{name}"
    if name == "fastload":
        import fastload

        return fastload.DataLoader(fastload.CachedDataset(url, transform), BATCH_SIZE, True)
    if name == "WebDataset":
        import webdataset

        s3 = s3_server.client(int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2]))
        keys = ({"Bucket": BUCKET, "Key": f"{name}/{number}.tar"} for number in range(_SHARDS))
        urls = [f"pipe:curl -s '{s3.generate_presigned_url('get_object', x)}'" for x in keys]
        samples = webdataset.WebDataset(urls, shardshuffle=_SHARDS).shuffle(1000).decode("pil")
        dataset = samples.to_tuple("jpg", "cls").map_tuple(transform, int)
        return torch.utils.data.DataLoader(dataset, BATCH_SIZE, num_workers=workers)
    import litdata

    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True

    def decode(sample: dict[str, Any]) -> tuple[Any, int]:
        return transform(Image.open(io.BytesIO(sample["image"])).convert("RGB")), sample["label"]

    folder = os.environ["XDG_CACHE_HOME"]
    dataset = litdata.StreamingDataset(url, folder, shuffle=True, transform=decode)
    return litdata.StreamingDataLoader(dataset, batch_size=BATCH_SIZE, num_workers=workers)


def _run(name: str, workers: int, root: str) -> None:
    """Prints the seconds to the first batch, and the images a second of two epochs."""
    sys.path.append(str(PEERS / "litdata"))
    __import__(name.lower(), fromlist=["DataLoader"])
    transform, figures, start = folder_dataset(root).transform, list[float](), time.perf_counter()
    loader = _loader(name, workers, transform)
    for _ in range(2):
        images = 0
        for batch in loader:
            images += len(batch[0])
            figures = figures or [time.perf_counter() - start]
        figures.append(images / (time.perf_counter() - start))
        start = time.perf_counter()
    print(json.dumps(figures))


def _measure(name: str, workers: int, root: Path, port: int) -> list[float]:
    code = f"from {__spec__.name} import _run; _run({name!r}, {workers}, {str(root)!r})"
    with tempfile.TemporaryDirectory() as disk:
        environment = os.environ | s3_server.environment(port) | {"XDG_CACHE_HOME": disk}
        output = subprocess.check_output([sys.executable, "-c", code], env=environment)
    return list(json.loads(output.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    photos.add_arguments(parser, images=9600)
    parser.add_argument("--ms", type=float, default=20, help="added to each request")
    parser.add_argument("--rounds", type=photos.positive, default=3)
    arguments = parser.parse_args()
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (scratch / "server").mkdir()
        port = stack.enter_context(s3_server.running(scratch / "server"))
        far = stack.enter_context(_delayed(port, arguments.ms / 1000))
        root, origin = photos.prepare_copies(arguments.folder, scratch, arguments.images)
        _write_formats(root, scratch / "out")
        s3 = s3_server.client(port)
        for file in filter(Path.is_file, (scratch / "out").glob("*/*")):
            s3.upload_file(str(file), BUCKET, f"{file.parent.name}/{file.name}")
        os.sync()
        tried = {x: {n: _measure(x, n, root, far) for n in ns} for x, ns in _WORKERS.items()}
        best = {name: max(x, key=lambda n: x[n][1]) for name, x in tried.items()}
        runs = {name: [tried[name][workers]] for name, workers in best.items()}
        for _, name in itertools.product(range(arguments.rounds - 1), best):
            runs[name].append(_measure(name, best[name], root, far))
    print(f"{origin}, at {arguments.ms:g} ms a request. Medians of {arguments.rounds} runs.\n")
    print("| Loader | Workers | First batch | First epoch, images/s | Second epoch |")
    print("|---|--:|--:|--:|--:|")
    for name, figures in runs.items():
        wait, first, second = map(statistics.median, zip(*figures, strict=True))
        print(f"| {name} | {best[name]} | {wait:.2f} s | {first:,.0f} | {second:,.0f} |")


if __name__ == "__main__":
    main()
