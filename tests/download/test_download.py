"""`brainalign download` against a real HTTP server on loopback."""

import hashlib
import io
import os
import shutil
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import huggingface_hub.constants
import pytest

from brainalign.data.readers.things.alljoined import FILES, TABLES
from brainalign.data.readers.things.eeg1 import EXCLUDED
from brainalign.download import catalogue

EEG = "download", "things-eeg2", "--accept_terms"
ROOT = Path("data/things-eeg2")
TRAIN = "Preprocessed_data_250Hz_whiten/sub-01/train.pt"
HUB = f"/datasets/{catalogue.HUB_REPOSITORY}/resolve/{catalogue.HUB_REVISION}/"
TEST_IMAGES, TEST_IMAGES_MIRROR = "/download/znu7b/", "/nm000232/v1.1.1/stimuli/test_images.zip"
RAW, RAW_PAGE, RAW_MIRROR = (
    "/files/33244238",
    "/ndownloader/files/33244238",
    "/v1/resources/crxs4/providers/googledrive/sub-01.zip",
)


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.answer(b"", self.server.files.get(self.path), None)

    def do_GET(self):
        self.server.fetched.append(self.path)
        content, faults = self.server.files.get(self.path), self.server.faults.get(self.path)
        self.answer(content, content, faults.pop(0) if faults else None)

    def answer(self, body, content, fault):
        if content is None or fault == "absent":
            return self.send_error(404)
        if fault == "empty":
            body = content = b""
        self.send_response(202 if fault == "empty" else 200)
        if fault != "cut off unannounced":
            self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("X-Repo-Commit", catalogue.HUB_REVISION)
        self.end_headers()
        if fault == "corrupt":
            body = body[:60] + bytes([body[60] ^ 1]) + body[61:]
        self.wfile.write(body[: len(body) // 2] if str(fault).startswith("cut off") else body)

    def log_message(self, *_):
        pass


def zipped(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name, content in files.items():
            # With a fixed date, since the archive is made again for its checksum.
            writer.writestr(zipfile.ZipInfo(name), content)
    return archive.getvalue()


@pytest.fixture
def server(monkeypatch, study, tmp_path):
    """Serves a small study at the real addresses' paths. The catalogue gets its checksums."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.faults, server.fetched = {}, {}, []
    address = f"http://127.0.0.1:{server.server_port}"
    origin = tmp_path / "origin"
    study.write_images(origin)
    study.write_metadata(origin)
    study.write_ubp(origin)
    real_items = catalogue.items_of

    def content_of(item):
        path = origin / item.target
        if item.locked:
            return (Path(__file__).parents[1] / "data" / "locked.zip").read_bytes()
        if not path.exists():
            return zipped({"sub-01/ses-01/raw.npy": b"1" * 99}) if item.archive else b"2" * 99
        if path.is_file():
            return path.read_bytes()
        files = {str(file.relative_to(origin)): file.read_bytes() for file in path.glob("*/*")}
        return zipped(files | {"__MACOSX/._a.png": b""})

    def local_items(*arguments):
        items = []
        for item in real_items(*arguments):
            content, paths = content_of(item), [urlsplit(url).path for url in item.urls]
            for path in paths or ["/datasets/{}/resolve/{}/".format(*item.hub) + item.hub_file]:
                server.files.setdefault(path, content)
            sha256 = item.sha256 and hashlib.sha256(content).hexdigest()
            urls = tuple(address + path for path in paths)
            items.append(replace(item, urls=urls, size=len(content), sha256=sha256))
        return items

    monkeypatch.setattr(catalogue, "items_of", local_items)
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
    monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("THINGS_PASSWORD", raising=False)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def visible(root):
    files = (path.relative_to(root) for path in root.rglob("*") if path.is_file())
    return {
        str(file): (root / file).read_bytes() for file in files if file.parts[0] != ".downloads"
    }


def test_download_then_fit(cli, server, tmp_path):
    shown = cli(*EEG, "--subjects", "[1, 2]")
    assert visible(ROOT) == visible(tmp_path / "origin")
    assert f"kB  {TRAIN}" in shown and "research only" in shown
    assert shown.endswith("brainalign fit --config hyfi.yaml\n")
    assert not list(ROOT.glob(".downloads/*.download"))
    assert cli.fit().metrics["n_train"] == 36


def test_finished_files_are_not_fetched_again(cli, server):
    cli(*EEG)
    server.fetched.clear()
    cli("download", "things-eeg2")
    shutil.rmtree(ROOT / ".downloads")
    cli("download", "things-eeg2", "--subjects=2", "--data.subjects", "1", "2")
    assert [path.split("/")[-2] for path in server.fetched] == ["sub-02", "sub-02"]


def test_another_file_in_the_way_is_kept_and_an_empty_folder_filled(cli, server, tmp_path):
    (ROOT / "test_images" / "00001_probe0").mkdir(parents=True)
    cli(*EEG)
    (ROOT / TRAIN).write_text("my own preprocessing")
    cli(*EEG)
    assert (
        visible(ROOT).items()
        >= {k: v for k, v in visible(tmp_path / "origin").items() if "sub-02" not in k}.items()
    )
    assert [path.read_text() for path in ROOT.rglob("*.replaced")] == ["my own preprocessing"]


FAULTS = ["absent", "corrupt", "cut off", "cut off unannounced"]


@pytest.mark.parametrize("fault", FAULTS)
def test_the_mirror_is_tried(cli, server, tmp_path, fault):
    server.faults = {TEST_IMAGES: [fault] * 9, RAW: [fault] * 9, RAW_PAGE: ["empty"] * 9}
    cli(*EEG, "--raw")
    assert {TEST_IMAGES_MIRROR, RAW_MIRROR} <= set(server.fetched)
    assert visible(ROOT / "test_images") == visible(tmp_path / "origin" / "test_images")
    assert visible(ROOT / "raw") == {"sub-01/ses-01/raw.npy": b"1" * 99}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_reply_from_the_hub_is_fetched_again(cli, server, tmp_path, fault):
    server.faults = {HUB + TRAIN: [fault]}
    cli(*EEG)
    assert (ROOT / TRAIN).read_bytes() == (tmp_path / "origin" / TRAIN).read_bytes()


@pytest.mark.parametrize(
    ("paths", "target"),
    [([HUB + TRAIN], TRAIN), ([TEST_IMAGES, TEST_IMAGES_MIRROR], "test_images")],
)
def test_what_never_verifies_never_appears(cli, server, paths, target):
    server.faults = {path: ["corrupt"] * 9 for path in paths}
    message = cli.error(*EEG)
    assert target in message and "published checksum" in message
    assert not (ROOT / target).exists() and (ROOT / "image_metadata.npy").exists()


@pytest.mark.parametrize(
    "name", ["../../../escaped", "sub-01/../../escaped", "..\\escaped", "{}/escaped"]
)
def test_archives_stay_inside_the_target(cli, server, tmp_path, name):
    for path in RAW, RAW_PAGE, RAW_MIRROR:
        server.files[path] = zipped({name.format(tmp_path): b"x"})
    assert "outside its folder" in cli.error(*EEG, "--raw")
    assert not list(tmp_path.rglob("*escaped")) and not (ROOT / "raw").exists()


def test_free_disk_is_checked_first(cli, server, monkeypatch):
    nearly_full = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    assert "1.00kB free" in cli.error(*EEG)
    assert not server.fetched


def test_the_images_need_their_terms_accepted(cli, server, monkeypatch):
    assert "--accept_terms" in cli.error("download", "things-eeg2")
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda _: "")
    assert "not accepted" in cli.error("download", "things-eeg2")
    assert not server.fetched
    cli("download", "things-eeg2", "--no_images")
    assert not (ROOT / "test_images").exists()
    monkeypatch.setattr("builtins.input", lambda _: "Yes")
    cli("download", "things-eeg2")
    assert (ROOT / "test_images").is_dir()


def test_meg_and_its_password(cli, server, monkeypatch):
    command = "download", "things-meg", "--accept_terms", "--subjects=3", "--root=meg"
    assert "THINGS_PASSWORD" in cli.error(*command)
    monkeypatch.setenv("THINGS_PASSWORD", "wrong")
    assert "password is wrong" in cli.error(*command)
    monkeypatch.setenv("THINGS_PASSWORD", "opensesame")
    assert "hyfi_meg.yaml --data.root" in cli(*command)
    assert server.fetched.count("/download/rdxy2/") == 1
    files = visible(Path("meg"))
    assert files.pop("object_images/cat/cat_01b.jpg") == b"not a picture"
    assert sorted(Path(name).name for name in files) == [
        *(f"preprocessed_P3-epo{part}.fif" for part in ("-1", "-2", "-3", "")),
        "sample_attributes_P3.csv",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["things-eeg"], "Did you mean things-eeg2?"),
        (["things-meg", "--subjects=5"], "subjects 1 to 4"),
        (["things-meg", "--subjects=1-3"], "takes numbers"),
        (["things-meg", "--raw"], "--raw is for things-eeg2"),
    ],
)
def test_mistakes(cli, server, arguments, message):
    assert message in cli.error("download", *arguments)


def test_every_meg_participant_has_published_checksums():
    items = [
        item for item in catalogue.items_of("things-meg", [1, 2, 3, 4], False) if not item.images
    ]
    assert len({item.sha256 for item in items}) == 20
    assert sum(item.size for item in items) / 4 == pytest.approx(8.26e9, rel=0.01)


def test_figshares_address_for_scripts_comes_first():
    (raw,) = (item for item in catalogue.items_of("things-eeg2", [1], True) if "raw" in item.target)
    assert raw.urls[0] == "https://ndownloader.figshare.com/files/33244238"


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660)])
def test_downloads_follow_the_umask(cli, server, umask, mode):
    before = os.umask(umask)
    try:
        cli(*EEG)
    finally:
        os.umask(before)
    assert {(ROOT / name).stat().st_mode & 0o777 for name in visible(ROOT)} == {mode}


def test_a_file_beside_an_archives_folder_does_not_nest_it(cli, server):
    server.files[RAW] = zipped({"sub-01/ses-01/raw.npy": b"1", "LICENSE.txt": b"2"})
    cli(*EEG, "--raw")
    assert visible(ROOT / "raw") == {"sub-01/ses-01/raw.npy": b"1", "sub-01/LICENSE.txt": b"2"}


def test_things_eeg1(cli, server):
    words = "download", "things-eeg1", "--no_images"
    shown = cli(*words)
    assert "CC0" in shown and shown.endswith("--config hyfi.yaml --config things_eeg1.yaml\n")
    ends = "eeg.eeg", "eeg.vhdr", "eeg.vmrk", "events.tsv"
    assert sorted(visible(Path("data/things-eeg1"))) == [
        f"sub-02/eeg/sub-02_task-rsvp_{end}" for end in ends
    ]
    shutil.rmtree("data/things-eeg1/.downloads")
    cli(*words)
    assert len(server.fetched) == 4
    assert set(range(1, 51)) - set(catalogue.usual_subjects("things-eeg1")) == set(EXCLUDED)


def test_alljoined_needs_its_terms_accepted_even_without_images(cli, server):
    assert "not accepted" in cli.error("download", "alljoined", "--no_images")
    assert not server.fetched
    shown = cli("download", "alljoined", "--accept_terms", "--subjects=3")
    assert "non-commercial" in shown and "research only" in shown
    found = visible(Path("data/alljoined"))
    assert {f"preprocessed_eeg/sub-03/{name}" for name in (*FILES.values(), TABLES[0])} < set(found)
    assert "image_metadata.npy" in found and any(name.startswith("stimuli/") for name in found)
