import os

import pytest

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.sources.arms import read_script
from driftbench_assets.inputs import limits
from driftbench_assets.inputs.documents import read_document
from driftbench_assets.inputs.text import read_json, read_lines, read_text

TEXT = "Café “Größe” – €5\nIt’s next\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_encoding_and_line_ends_do_not_change_the_text(save, encoding, newline):
    assert read_text(save("a.txt", TEXT.replace("\n", newline).encode(encoding))) == TEXT


@pytest.mark.parametrize("text", ["a\xa0café", "a cafe\u0301", "\x1b[32ma café\x1b[0m", "a café\x1a"])
def test_invisible_differences_do_not_change_the_text(save, text):
    assert read_text(save("a.txt", text)) == "a café"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(("é", encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16")),
        ("", "utf-8"),
        ("BMI,text\n20,café", "utf-8"),
        ("OTTO said so", "utf-8"),
    ],
)
def test_short_files(save, text, encoding):
    assert read_text(save("a.txt", text.encode(encoding))) == text


READERS = [read_text, read_document, lambda path: list(read_lines(path, limits.MAX_LOG_BYTES))]


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("before", [0, 2, 20_000])
@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", b'<meta charset="UTF-8">'])
@pytest.mark.parametrize("broken", [b"\xe2\x80", b"\xe9", b"\xff"])
def test_one_broken_byte_is_refused_with_its_line(save, read, before, start, broken):
    line = "I can’t do that.\r\n".encode()
    with pytest.raises(InputError, match=f"line {before + 1}: .* not UTF-8"):
        read(save("a.html", start + line * before + b"a" + broken + line * 400))


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(
    "content",
    [
        "id\nà la carte".encode("cp1252"),
        "ok\nПривет".encode("cp1251"),
        "ok\nこんにちは".encode("shift_jis"),
        "Größe\ncafé".encode()[:-1],
        "Größe\ncafé".encode("utf-16")[:-1],
    ],
)
def test_another_encoding_or_cut_text_is_refused_and_never_guessed(save, read, content):
    with pytest.raises(InputError, match=r"line 2: .*CSV UTF-8"):
        read(save("a.txt", content))


@pytest.mark.parametrize("content", [bytes(range(256)), bytes(range(128)), b"%PDF-1.4\n%\xe2\xe3"])
def test_binary_data_is_refused(save, content):
    with pytest.raises(InputError, match="UTF-8"):
        read_text(save("a.txt", content))


def test_only_regular_files_within_the_limit_are_read(tmp_path, save):
    os.mkfifo(tmp_path / "pipe")
    os.truncate(save("big", ""), limits.MAX_FILE_BYTES + 1)
    for name, cause in {"none": "does not exist", ".": "folder", "pipe": "a pipe", "big": "limit"}.items():
        with pytest.raises(InputError, match=cause):
            read_text(tmp_path / name)


def test_json_escapes_cannot_bring_in_invalid_text(save):
    assert read_json(save("a.json", r'{"a\u0000": "x\ud800\r\n\ud83d\ude00"}')) == {"a": "x\ufffd\n😀"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[\n1,\n]", "line 3"),
        ("", "empty"),
        ('{"a": 1, "a": 2}', "two values"),
        ("[1]\n[2]", "line 2: a second"),
        pytest.param("[" * 300 + "]" * 300, "nested", id="deep"),
        pytest.param("[" * 100_000, "nested", id="very deep"),
    ],
)
def test_bad_json_names_its_cause(save, content, cause):
    with pytest.raises(InputError, match=cause):
        read_json(save("a.json", content))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("s.txt", "[Urgent] One?\r\n\r\n  Two?  "),
        ("s.json", '["[Urgent] One?", " Two?"]'),
        ("s.txt", '[\n"[Urgent] One?",\n"Two?"]'),
        ("s.json", '```json\n["[Urgent] One?", "Two?"]\n```\n'),
        ("s.txt", "```\n[Urgent] One?\nTwo?\n```"),
    ],
)
def test_scripts(save, name, content):
    assert read_script(save(name, content)) == ["[Urgent] One?", "Two?"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [("\n", "no messages"), ('["a", 3]', "item 2"), ('{"a": []}', "JSON list"), ('["a",\n"b"', "not valid")],
)
def test_a_broken_script_is_not_read_as_lines(save, content, cause):
    with pytest.raises(InputError, match=cause):
        read_script(save("s.txt", content))
