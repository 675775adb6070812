"""Sources and caches at URLs, on a real S3 server."""

import contextlib
import gc
import itertools
import multiprocessing
import pickle
import secrets
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from PIL import Image

from support.common import (
    StockLoader,
    assert_same,
    build,
    compact,
    epoch,
    pixels_of,
    shards_of,
    train_transform,
)
from support.faulty_proxy import FaultyProxy
from support.private.cache import leases, manifest, maps, staging
from support.private.cli import main, photo_like

import fastload
from benchmarks.storage import s3_server
from benchmarks.storage.s3_server import BUCKET, KEY, SECRET

pytestmark = pytest.mark.skipif(not s3_server.program(), reason="run scripts/install-seaweedfs.sh")
TOKEN = "a-session-token"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server.running(tmp_path_factory.mktemp("s3")) as port:
        yield port


class Bucket:
    def __init__(self, port):
        self.client, self.proxy = s3_server.client(port), FaultyProxy(port)
        self.prefix = secrets.token_hex(4)
        self.url = f"s3://{BUCKET}/{self.prefix}"
        self.source, self.cache = f"{self.url}/train", f"{self.url}/cache"

    def put(self, name, contents):
        self.client.put_object(Bucket=BUCKET, Key=f"{self.prefix}/{name}", Body=contents)

    def upload(self, folder, name):
        for file in filter(lambda x: x.is_file(), folder.rglob("*")):
            self.put(f"{name}/{file.relative_to(folder)}", file.read_bytes())

    def download(self, name, folder):
        folder.mkdir()
        listed = self.client.list_objects_v2(Bucket=BUCKET, Prefix=f"{self.prefix}/{name}/")
        for key in (x["Key"] for x in listed["Contents"] if x["Size"]):
            self.client.download_file(BUCKET, key, str(folder / key.rpartition("/")[2]))
        return folder


@pytest.fixture
def bucket(server, monkeypatch, tmp_path):
    bucket = Bucket(server)
    for name, value in s3_server.environment(bucket.proxy.port).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("FASTLOAD_STAGING_DIR", str(tmp_path / "staging"))
    with contextlib.closing(bucket.proxy), contextlib.closing(bucket.client):
        yield bucket


@pytest.fixture
def local(bucket, tree, cache):
    """A cache in a folder, of which the bucket has a copy, and the bucket its source too."""
    bucket.upload(tree, "train")
    build(tree, cache, 64)
    bucket.upload(cache, "cache")
    return cache


def batches_of(path, loader=fastload.DataLoader, **options):
    return epoch(loader(fastload.CachedDataset(path, train_transform()), 4, True, **options))


@pytest.mark.slow
def test_a_cache_built_from_one_url_into_another_equals_a_local_one(bucket, tree, cache, tmp_path):
    (tree / "b" / "deep" / "er").mkdir(parents=True)
    for name in ("b/deep/er/x.jpg", "a/100% é#1+&.JPG", "top.png", "a/.hidden.jpg"):
        photo_like(len(name), (90, 70)).save(tree / name)
    (tree / "a" / "notes.txt").write_text("no image")
    (tree / "aa").mkdir()
    bucket.upload(tree, "my train")
    bucket.put("my train/aa/", b"")
    expected, report = build(tree, cache, 64), build(f"{bucket.url}/my train/", bucket.cache, 64)
    assert (
        (report.images, report.added, report.skipped) == (15, 15, {}) == (expected.images, 15, {})
    )
    ours, theirs = fastload.CachedDataset(bucket.cache), fastload.CachedDataset(cache)
    assert ours.classes == theirs.classes and pixels_of(ours) == pixels_of(theirs)
    assert ours.samples[0][0] == f"{bucket.url}/my train/a/00.jpg"
    assert_same(batches_of(bucket.cache), batches_of(cache))
    assert_same(batches_of(bucket.download("cache", tmp_path / "copy")), batches_of(cache))


def test_a_second_build_reads_only_what_has_changed(bucket, tree, cache):
    bucket.upload(tree, "train")
    build(bucket.source, cache, 64)
    photo_like(99, (80, 80)).save(tree / "a" / "00.jpg")
    bucket.put("train/a/00.jpg", (tree / "a" / "00.jpg").read_bytes())
    bucket.proxy.seen.clear()
    assert build(bucket.source, cache, 64).added == 1
    assert [x.path.rpartition("/")[2] for x in bucket.proxy.seen if ".jpg" in x.path] == ["00.jpg"]
    assert fastload.CachedDataset(cache)[0][0].size == (64, 64)


@pytest.mark.slow
def test_a_listing_of_several_pages_is_read_whole_though_one_breaks_off(bucket, tmp_path, cache):
    Image.new("RGB", (8, 8)).save(tmp_path / "one.jpg")
    names = [f"train/{'abc'[n % 3]}/{n}.{'jpg' if n % 50 == 0 else 'txt'}" for n in range(1100)]
    with ThreadPoolExecutor(4) as pool:
        [*pool.map(bucket.put, names, itertools.repeat((tmp_path / "one.jpg").read_bytes()))]
    faults = ["cut short"]
    bucket.proxy.fault = lambda x: faults.pop() if "continuation" in x.path and faults else None
    report = build(bucket.source, cache, 8, "raw")
    assert report.images == 22 and "1,078 files" in str(report) and not faults


@pytest.mark.parametrize(
    "options",
    [{}, {"num_workers": 2}, {"loader": StockLoader}, {"loader": StockLoader, "num_workers": 2}],
)
def test_a_later_epoch_or_job_downloads_nothing(bucket, local, options):
    expected = batches_of(local, **options)
    assert_same(batches_of(bucket.cache, **options), expected)
    assert bucket.proxy.downloaded(".lmdb")
    bucket.proxy.seen.clear()
    dataset = pickle.loads(pickle.dumps(fastload.CachedDataset(bucket.cache, train_transform())))
    assert not bucket.proxy.downloaded(".lmdb")
    bucket.proxy.seen.clear()
    loader = fastload.DataLoader(dataset, 4, True, num_workers=options.get("num_workers", 0))
    assert_same(epoch(loader), expected)
    assert not bucket.proxy.seen


def test_training_starts_before_the_download_ends_and_the_rest_follows(bucket, local):
    dataset = fastload.CachedDataset(bucket.cache, train_transform())
    first, allowed = manifest.read(local).shards[0].file.name, threading.Event()
    bucket.proxy.fault = lambda x: first in x.path or allowed.wait(60)
    bucket.proxy.seen.clear()
    batches = iter(fastload.DataLoader(dataset, 1, sampler=[0] * 99))
    next(batches)
    assert all(first in x.path for x in bucket.proxy.seen)
    allowed.set()
    for _ in range(600):
        if len({x.path for x in bucket.proxy.seen}) < len(shards_of(local)):
            threading.Event().wait(0.05)
    assert len({x.path for x in bucket.proxy.seen}) == len(shards_of(local)) > 2


@pytest.mark.parametrize("share", [0, 0.5])
def test_the_staging_stays_within_its_limit(bucket, local, monkeypatch, share):
    limit = share * sum(x.stat().st_size for x in local.glob("*.lmdb"))
    monkeypatch.setenv("FASTLOAD_STAGING_GB", f"{limit / 1e9:.9f}")
    for loader in (fastload.DataLoader, fastload.DataLoader, StockLoader):
        assert_same(batches_of(bucket.cache, loader), batches_of(local))
        sizes = [x.stat().st_size for x in staging.folder().glob("*.staged")]
        assert bool(sizes) == bool(share) and sum(sizes) <= limit


def test_a_new_cache_evicts_an_unused_one_but_none_in_use(bucket, local, tree, monkeypatch):
    build(tree, f"{bucket.url}/other", 32)
    total = sum(x.stat().st_size for x in local.glob("*.lmdb"))
    monkeypatch.setenv("FASTLOAD_STAGING_DIR", str(local.with_name("small")))
    monkeypatch.setenv("FASTLOAD_STAGING_GB", f"{total / 1e9:.9f}")

    def staged():
        return sum(bool([*staging.folder().glob(f"{x.name}*")]) for x in shards_of(local))

    epoch(loader := fastload.DataLoader(fastload.CachedDataset(bucket.cache, train_transform())))
    batches_of(f"{bucket.url}/other")
    assert staged() == len(shards_of(local))
    del loader
    gc.collect()
    batches_of(f"{bucket.url}/other")
    assert staged() < len(shards_of(local))


def test_a_damaged_staged_copy_is_downloaded_again(bucket, local):
    batches_of(bucket.cache)
    for copy in staging.folder().glob("*.staged"):
        copy.write_bytes(b"x" * copy.stat().st_size)
    assert_same(batches_of(bucket.cache), batches_of(local))


def test_a_cache_on_a_network_file_system_is_staged_too(tree, cache, tmp_path, monkeypatch):
    build(tree, cache, 64)
    expected = batches_of(cache)
    monkeypatch.setenv("FASTLOAD_STAGING_DIR", str(tmp_path / "staging"))
    monkeypatch.setattr(staging, "is_on_a_network", lambda path: path == cache)
    assert_same(batches_of(cache), expected)
    monkeypatch.setattr(maps.container, "download", None)
    assert_same(batches_of(cache), expected)


@pytest.mark.parametrize(
    "fault", ["throttle", "reset", "cut short", "flip a bit", "lose the answer"]
)
@pytest.mark.slow
def test_passing_faults_change_nothing(bucket, local, fault):
    met, lock = set(), threading.Lock()

    def spoil_once(request):
        is_spared = {
            "flip a bit": "Range" not in request.headers or ".lmdb" not in request.path,
            "cut short": request.command != "GET",
            "lose the answer": request.command != "PUT",
        }.get(fault)
        kind = request.command, request.path.rpartition("/")[2][:2], "If-Match" in request.headers
        with lock:
            is_new = not is_spared and kind not in met
            met.update([kind] * is_new)
        return fault if is_new else None

    bucket.proxy.fault = spoil_once
    assert build(bucket.source, f"{bucket.url}/new", 64).added == 12
    assert_same(batches_of(f"{bucket.url}/new"), batches_of(local))
    assert len(met) > 1


@pytest.mark.parametrize("fault", ["throttle", "reset", "cut short", "refuse"])
def test_a_lasting_fault_is_an_error_with_the_url(bucket, local, monkeypatch, tmp_path, fault):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    dataset = fastload.CachedDataset(bucket.cache, train_transform())
    bucket.proxy.fault = lambda x: fault if ".jpg" in x.path or "shard-" in x.path else None
    with pytest.raises(RuntimeError, match=f"{bucket.cache}/shard-.* could not be read") as first:
        epoch(fastload.DataLoader(dataset, 4, on_error="skip"))
    with pytest.raises(RuntimeError, match=f"{bucket.source}/a/00.jpg could not be read") as second:
        build(bucket.source, tmp_path / "new")
    for error in first.value, second.value:
        assert KEY not in "".join(traceback.format_exception(error))
    with pytest.raises(RuntimeError, match="no finished dataset"):
        fastload.CachedDataset(tmp_path / "new")


@pytest.mark.slow
def test_no_credential_reaches_a_message_or_a_file(bucket, tree, monkeypatch, tmp_path):
    bucket.upload(tree, "train")
    build(bucket.source, bucket.cache, 32)
    stored = b"".join(x.read_bytes() for x in bucket.download("cache", tmp_path / "copy").iterdir())
    assert bucket.source.encode() in stored
    assert KEY.encode() not in stored and SECRET.encode() not in stored
    monkeypatch.setenv("AWS_SESSION_TOKEN", TOKEN)
    bucket.proxy.fault = lambda _: "refuse"
    for url in (bucket.cache, f"s3://{KEY}:{SECRET}@bucket/x", f"s3://bucket/x?token={TOKEN}"):
        for call in (fastload.CachedDataset, lambda x: build(x, tmp_path / "new")):
            with pytest.raises((RuntimeError, ValueError), match="credentials") as caught:
                call(url)
            assert caught.value.__context__ is None
            assert not any(x in str(caught.value) for x in (KEY, SECRET, TOKEN))


def test_credentials_and_the_endpoint_may_come_from_a_profile(bucket, local, monkeypatch, tmp_path):
    lines = ["[profile lab]", f"aws_access_key_id={KEY}", f"aws_secret_access_key={SECRET}"]
    lines.append(f"endpoint_url=http://127.0.0.1:{bucket.proxy.port}")
    (tmp_path / "config").write_text("\n".join(lines))
    for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert_same(batches_of(bucket.cache), batches_of(local))


def test_wrong_urls_get_clear_errors(bucket, local, tree):
    with pytest.raises(RuntimeError, match=f"{bucket.url}/none is not a cache"):
        fastload.CachedDataset(f"{bucket.url}/none")
    with pytest.raises(FileNotFoundError, match=f"{bucket.url}/none holds no images"):
        build(f"{bucket.url}/none", local)
    with pytest.raises(RuntimeError, match=f"{bucket.source} exists and is not a cache"):
        build(tree, bucket.source)
    with pytest.raises(ValueError, match="as a str"):
        fastload.CachedDataset(type(tree)(bucket.cache))
    name = shards_of(local)[0].name
    bucket.client.delete_object(Bucket=BUCKET, Key=f"{bucket.prefix}/cache/{name}")
    with pytest.raises(RuntimeError, match=f"{bucket.cache}, {name} is missing"):
        fastload.CachedDataset(bucket.cache)


def test_builders_on_several_machines_share_the_work(bucket, local, tmp_path):
    def machine(number, added):
        staging.os.environ["FASTLOAD_STAGING_DIR"] = str(tmp_path / f"machine-{number}")
        added.put(build(bucket.source, f"{bucket.url}/new", 64).added)

    context = multiprocessing.get_context("fork")
    added = context.SimpleQueue()
    machines = [context.Process(target=machine, args=(number, added)) for number in range(3)]
    [x.start() for x in machines]
    assert [x.join() or x.exitcode for x in machines] == [0] * 3
    assert sum(added.get() for _ in machines) == 12
    assert_same(batches_of(f"{bucket.url}/new"), batches_of(local))


@pytest.mark.slow
def test_a_killed_builders_lease_expires_and_its_work_is_kept(bucket, local, monkeypatch):
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 0.5)
    builder = multiprocessing.get_context("fork").Process(
        target=build, args=(bucket.source, f"{bucket.url}/new", 64)
    )
    uploads = itertools.count(1)

    def kill_at_the_second_shard(request):
        if request.command == "PUT" and "shard-" in request.path and next(uploads) == 2:
            builder.kill()

    bucket.proxy.fault = kill_at_the_second_shard
    builder.start()
    builder.join()
    with pytest.raises(RuntimeError, match="no finished dataset"):
        fastload.CachedDataset(f"{bucket.url}/new")
    assert 0 < build(bucket.source, f"{bucket.url}/new", 64).added < 12
    assert any(
        "not in the manifest" in x
        for x in compact(manifest.location.location_of(f"{bucket.url}/new"))
    )
    assert_same(batches_of(f"{bucket.url}/new"), batches_of(local))


def test_the_commands_take_urls(bucket, tree, tmp_path, capsys):
    bucket.upload(tree, "train")
    sheet = str(tmp_path / "sheet.png")
    assert main(["cache", "build", bucket.source, bucket.cache, "--size", "32"]) == 0
    for command in (["info"], ["verify"], ["show", "--out", sheet], ["compact"]):
        assert main(["cache", *command, bucket.cache]) == 0
    said = capsys.readouterr().out
    assert "12 images in 3 classes" in said and "12 records are sound" in said
    shard = shards_of(bucket.download("cache", tmp_path / "copy"))[0]
    bucket.put(f"cache/{shard.name}", shard.read_bytes()[:-1] + b"x")
    assert main(["cache", "verify", bucket.cache]) == 1


def test_fastai_reads_a_cache_at_a_url(bucket, local):
    fastai = pytest.importorskip("fastai.vision.all")
    from fastload.fastai import ImageDataLoaders

    build(bucket.source, f"{bucket.url}/new", 64)
    ours, theirs = (
        ImageDataLoaders.from_cache(x, seed=0, item_tfms=fastai.Resize(32), bs=2)
        for x in (f"{bucket.url}/new", local)
    )
    assert list(ours.vocab) == ["a", "b", "c"] and ours.valid.explain().engine == "cpu"
    assert all(map(torch.equal, ours.valid.one_batch(), theirs.valid.one_batch()))
