"""A real S3 server on loopback: SeaweedFS, which scripts/install-seaweedfs.sh installs."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

KEY, SECRET, BUCKET = "AKIDOFTHETESTS", "a-secret-of-the-tests", "bucket"
_PORTS = (
    *("master.port", "master.port.grpc", "volume.port", "volume.port.grpc"),
    *("filer.port", "filer.port.grpc", "s3.port", "s3.port.grpc"),
)
_STARTING_SECONDS = 90


def program() -> str | None:
    folders = os.pathsep.join([f"{sys.prefix}/seaweedfs/bin", os.environ.get("PATH", "")])
    return shutil.which("weed", path=folders)


def environment(port: int) -> dict[str, str]:
    """With which a client reaches that port, and nothing else."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }


def client(port: int) -> Any:
    import boto3
    from botocore.config import Config

    return boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=f"http://127.0.0.1:{port}",
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        config=Config(retries={"total_max_attempts": 1}, proxies={}, max_pool_connections=16),
    )


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@contextlib.contextmanager
def running(folder: Path) -> Iterator[int]:
    """Yields its port, once BUCKET can be written."""
    from botocore.exceptions import BotoCoreError, ClientError

    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = dict(zip(_PORTS, free_ports(len(_PORTS)), strict=True))
    command = [
        *(program() or "weed", "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0"),
        *("-master.telemetry=false", "-master.peers=none"),
        *("-master.volumeSizeLimitMB=1024", "-volume.max=32", "-volume.minFreeSpace=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with open(folder / "log", "wb") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        deadline, s3 = time.monotonic() + _STARTING_SECONDS, client(ports["s3.port"])
        with contextlib.closing(s3):
            while True:
                with contextlib.suppress(BotoCoreError, ClientError):
                    if not s3.list_buckets()["Buckets"]:
                        s3.create_bucket(Bucket=BUCKET)
                    s3.put_object(Bucket=BUCKET, Key="ready", Body=bytes(1 << 16))
                    break
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"SeaweedFS did not start. See {folder}/log")
                time.sleep(0.1)
        yield ports["s3.port"]
    finally:
        server.kill()
        server.wait()
