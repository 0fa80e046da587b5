import hashlib
import json
from urllib.parse import parse_qs, urlsplit

import pytest

from driftbench_assets.errors import DriftBenchError, InputError
from driftbench_assets.inputs.corpus import needs_download, read_corpus
from driftbench_assets.inputs.download import ATTEMPTS, download

CHECKSUM = hashlib.sha256(b"data").hexdigest()


def wiki(path):
    query = {key: values[0] for key, values in parse_qs(urlsplit(path).query).items()}
    title = query["titles"]
    if title == "Shares" and "redirects" in query:
        title = "Stock"
    page = {"title": title, "extract": f"About {title}.\n\n== See also ==\nLinks"}
    if title == "Gone":
        page = {"title": title, "missing": True}
    if title == "Bond":
        page["pageprops"] = {"disambiguation": ""}
    return 200, {}, json.dumps({"query": {"pages": [page], "rightsinfo": {"text": "CC BY-SA"}}}).encode()


@pytest.fixture
def manifest(site, save):
    site.answer = wiki
    return lambda **keys: save("m.json", json.dumps({"api": f"{site.url}/w/api.php", **keys}))


def test_a_manifest_is_fetched_once_and_replays_offline(site, manifest, tmp_path, pdf, monkeypatch):
    monkeypatch.setenv("DRIFTBENCH_CONTACT", "me@example.org")
    files = {
        "/old.pdf": (301, {"Location": "/new.pdf"}, b""),
        "/new.pdf": (200, {}, pdf("A brochure")),
        "/gone.pdf": (404, {}, b""),
    }
    site.answer = lambda path: files.get(path) or wiki(path)
    titles = ["Stock", "Shares", "Gone", "Bond", "S&P 500"]
    path = manifest(wikipedia=titles, pdfs=[f"{site.url}/old.pdf", f"{site.url}/gone.pdf"])
    with pytest.raises(InputError, match=r"7 of 7 pages.*offline"):
        read_corpus(path, tmp_path / "d", offline=True)
    assert needs_download(path, tmp_path / "d") and not site.requests

    corpus = read_corpus(path, tmp_path / "d")
    assert [(each.name, each.text, each.licence) for each in corpus.documents] == [
        ("Stock", "About Stock.", "CC BY-SA"),
        ("S&P 500", "About S&P 500.", "CC BY-SA"),
        ("old.pdf", "A brochure", None),
    ]
    assert corpus.documents[0].source == f"{site.url}/wiki/Stock"
    assert corpus.documents[0].fetched_at.tzinfo
    causes = ["same page as Stock", "missing", "disambiguation", "missing"]
    assert all(cause in note for cause, note in zip(causes, corpus.notes, strict=True))
    assert all(agent.startswith("DriftBench/") and "me@example.org" in agent for _, agent in site.requests)

    site.requests.clear()
    assert read_corpus(path, tmp_path / "d") == read_corpus(path, tmp_path / "d", offline=True) == corpus
    assert not needs_download(path, tmp_path / "d") and not site.requests


def test_an_outage_is_not_saved_as_a_missing_page(site, manifest, tmp_path):
    path = manifest(wikipedia=["Stock", "Tax"])
    site.answer = lambda path: (503, {}, b"") if "Tax" in path else wiki(path)
    with pytest.raises(DriftBenchError, match="HTTP 503"):
        read_corpus(path, tmp_path / "d")
    site.answer = wiki
    assert len(read_corpus(path, tmp_path / "d").documents) == 2
    assert len(site.requests) == 1 + ATTEMPTS + 1


def test_a_damaged_copy_is_fetched_again(manifest, tmp_path):
    path = manifest(wikipedia=["Stock"])
    read_corpus(path, tmp_path / "d")
    (saved,) = (tmp_path / "d").iterdir()
    saved.write_text(saved.read_text().replace("About", "Abut"))
    assert read_corpus(path, tmp_path / "d").documents[0].text == "About Stock."


@pytest.mark.parametrize(
    ("name", "form"), [("m.urls", "# wiki\n{}\n"), ("m.txt", "{}"), ("m.json", '["{}"]')]
)
def test_a_list_of_addresses(site, save, tmp_path, name, form):
    site.answer = wiki
    path = save(name, form.format(f"{site.url}/wiki/S%26P_500"))
    assert read_corpus(path, tmp_path / "d").documents[0].name == "S&P 500"


def test_bad_manifests_and_wrong_answers(site, manifest, tmp_path):
    site.answer = lambda _: (200, {}, b"<html>Sign in")
    for keys, cause in [
        ({"pdf": []}, "unknown key 'pdf'"),
        ({"wikipedia": "Stock"}, "must be a list"),
        ({"pdfs": ["a.pdf"]}, "not a web address"),
        ({"pdfs": [f"{site.url}/a.pdf"]}, "did not return a PDF"),
        ({"wikipedia": ["Stock"]}, "gave no article text"),
    ]:
        with pytest.raises(DriftBenchError, match=cause):
            read_corpus(manifest(**keys), tmp_path / "d")
    assert not (tmp_path / "d").exists()


def test_download_retries_as_asked_and_reuses_a_good_file(site, save):
    answers = [
        (429, {"Retry-After": "7"}, b""),
        (200, {"Content-Length": "4"}, b"da"),
        (200, {"MediaWiki-API-Error": "maxlag", "Retry-After": "5"}, b"{}"),
        (503, {"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, b""),
        (200, {}, b"data"),
    ]
    site.answer = lambda _: answers.pop(0)
    target = save("d/file", "damaged")
    with pytest.raises(InputError, match="offline"):
        download(site.url, target, CHECKSUM, offline=True)
    for offline in (False, False, True):
        assert download(site.url, target, CHECKSUM, offline).read_bytes() == b"data"
    assert (site.pauses, len(site.requests)) == ([7, 2, 5, 0], 5)
    assert list(target.parent.iterdir()) == [target]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((200, {}, b"other"), "checksum"),
        ((404, {}, b""), "no longer exists"),
        ((403, {}, b""), "HTTP 403"),
        ((429, {"Retry-After": "3600"}, b""), "pause of 3600"),
    ],
)
def test_a_failed_download_leaves_nothing(site, tmp_path, answer, cause):
    site.answer = lambda _: answer
    with pytest.raises(DriftBenchError, match=cause):
        download(site.url, tmp_path / "file", CHECKSUM)
    assert len(site.requests) == 1 and not list(tmp_path.iterdir())
