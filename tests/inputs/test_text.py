import os

import pytest

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.chats.script import read_script
from driftbench_assets.inputs import limits
from driftbench_assets.inputs.text import read_json, read_text

TEXT = "Café “Größe” – €5\nIt’s next\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_encoding_and_line_ends_do_not_change_the_text(save, encoding, newline):
    # In Windows-1252, TEXT alone is too short to tell from Greek. The manual states this limit.
    text = "The café sells “Große Brezel” – €5\nIt’s next\n" if encoding == "cp1252" else TEXT
    assert read_text(save("a.txt", text.replace("\n", newline).encode(encoding))) == text


@pytest.mark.parametrize("text", ["a\xa0café", "a cafe\u0301", "\x1b[32ma café\x1b[0m", "a café\x1a"])
def test_invisible_differences_do_not_change_the_text(save, text):
    assert read_text(save("a.txt", text)) == "a café"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("děkuji", "cp1250"),
        ("Dziękuję za pomoc, życzę miłego dnia", "cp1250"),
        ("ok\nПривет", "cp1251"),
        ("Ευχαριστώ για τη βοήθεια", "cp1253"),
        ("Yardımınız için teşekkür ederim", "cp1254"),
        ("こんにちは", "shift_jis"),
        ("Add ½ cup of milk", "cp1252"),
        *((text, "cp1252") for text in ("café", "£5", "don’t", "Größe", "mañana", "id,text\n1,crème brûlée")),
        *(("é", encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16")),
        ("", "utf-8"),
        ("BMI,text\n20,café", "utf-8"),
        ("OTTO said so", "utf-8"),
    ],
)
def test_short_files(save, text, encoding):
    assert read_text(save("a.txt", text.encode(encoding))) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("ending", ["a café", "It costs £5."])
def test_one_accent_late_in_a_large_file(save, encoding, ending):
    text = "The ferry leaves at nine.\n" * 50_000 + ending
    assert read_text(save("a.txt", text.encode(encoding))) == text


@pytest.mark.parametrize(
    "content", [bytes(range(256)), bytes(range(128)), b"%PDF-1.4\n%\xe2\xe3", "Größe, café".encode()[:-1]]
)
def test_binary_or_cut_text_is_refused(save, content):
    with pytest.raises(InputError, match="binary data or damaged text"):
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
        pytest.param("[" * 200 + "]" * 200, "nested", id="deep"),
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
