import shutil

import docx
import pytest

from driftbench_assets.errors import InputError
from driftbench_assets.inputs import limits
from driftbench_assets.inputs.corpus import check_disjoint, needs_download, read_corpus

LONG = " ".join(f"Sentence number {number} says something of its own." for number in range(80))


@pytest.fixture
def read(tmp_path):
    return lambda name: read_corpus(tmp_path / name, tmp_path / "downloads", offline=True)


def test_a_nested_folder_of_every_format(tmp_path, save, read, pdf):
    save("c/a.TXT", "Café\r\nopen".encode("utf-16"))
    save("c/sub/b.md", "# Title")
    save(
        "c/sub/c.html",
        "<title>t</title><nav>n</nav><p>One <b>wo</b>rd\n&amp;<!--x--><p>Two<script>s</script>",
    )
    save("c/d.pdf", pdf("From a PDF"))
    word = docx.Document()
    word.add_paragraph("From ").add_run("Word")
    word.add_table(1, 1).cell(0, 0).text = "In a table"
    word.save(tmp_path / "c/e.docx")
    for name, text in {
        "x.txt": " ",
        "y.txt": "café  open",
        "z.png": "",
        ".DS_Store": "",
        ".h.md": "h",
    }.items():
        save(f"c/{name}", text)
    (tmp_path / "c/sub/loop").symlink_to("..")
    (tmp_path / "c/self.txt").symlink_to("self.txt")
    corpus = read("c")
    assert [(document.name, document.text) for document in corpus.documents] == [
        ("a.TXT", "Café\nopen"),
        ("d.pdf", "From a PDF"),
        ("e.docx", "From Word\n\nIn a table"),
        ("sub/b.md", "# Title"),
        ("sub/c.html", "One word &\n\nTwo"),
    ]
    skipped = [note.split()[1].rstrip(":") for note in corpus.notes]
    assert skipped == [".h.md", "self.txt", "sub/loop", "z.png", "x.txt", "y.txt"]
    shutil.copytree(tmp_path / "c", tmp_path / "moved", symlinks=True)
    assert read("moved") == corpus
    assert not needs_download(tmp_path / "c", tmp_path)


@pytest.mark.parametrize(
    ("declared", "encoding", "text"),
    [
        ("windows-1251", "cp1251", "Привет"),
        ("iso-8859-2", "iso-8859-2", "Škoda, že"),
        ("iso-8859-15", "iso-8859-15", "5 €"),
        ("iso-8859-1", "cp1252", "It’s a “café”"),
        ("iso-8859-1", "utf-8", "It’s a “café”"),
    ],
)
def test_html_in_its_declared_encoding(save, read, declared, encoding, text):
    save("a.html", f'<meta charset="{declared}"><p>{text}'.encode(encoding))
    assert read("a.html").documents[0].text == text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", "Title,Text\na,one\na,two\n,three\n"),
        ("c.json", '[{"id": "a", "text": "one"}, {"id": "a", "text": "two"}, {"text": "three"}]'),
    ],
)
def test_a_table_gives_uniquely_named_documents(save, read, name, content):
    save(name, content)
    found = [(document.name, document.text, document.source) for document in read(name).documents]
    assert found == [("a", "one", name), ("a (2)", "two", name), ("row 3", "three", name)]


@pytest.mark.parametrize(
    "text",
    [LONG, LONG.replace(". ", ".\n\n"), LONG.replace(".", ""), "".join(map(chr, range(0x4E00, 0x5E00)))],
    ids=["sentences", "paragraphs", "words", "unspaced"],
)
def test_one_long_document_is_split_with_nothing_lost(save, read, text):
    save("policy.md", text)
    corpus = read("policy.md")
    assert len(corpus.documents) >= 10
    assert corpus.documents[0].name == "policy.md#1"
    assert "".join("".join(passage.text for passage in corpus.documents).split()) == "".join(text.split())
    assert all(passage.text.endswith(".") == text.endswith(".") for passage in corpus.documents)
    assert f"split into {len(corpus.documents)} passages" in corpus.notes[-1]


def test_a_shared_document_is_found_even_when_split(save, read):
    save("policy.md", LONG)
    for number in range(5):
        save(f"generic/{number}.txt", f"Other {number}")
    check_disjoint(read("policy.md"), read("generic"))
    save("generic/copy.txt", LONG.replace(". ", ".\r\n"))
    for first, second in (("policy.md", "generic"), ("generic", "policy.md")):
        with pytest.raises(InputError, match=r"both corpora: .*copy\.txt"):
            check_disjoint(read(first), read(second))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "", "no document with text. Skipped a.txt"),
        ("a.pdf", "%PDF-1.4 cut", "a.pdf is damaged or not a readable PDF"),
        ("a.docx", "text", "a.docx is damaged"),
    ],
)
def test_faults_are_named(save, read, name, content, cause):
    save(f"c/{name}", content)
    with pytest.raises(InputError, match=cause):
        read("c")


def test_a_folder_of_too_many_files_is_refused_before_any_is_parsed(save, read, monkeypatch):
    save("c/a.pdf", "damaged")
    save("c/d/b.txt", "text")
    monkeypatch.setattr(limits, "MAX_FOLDER_ENTRIES", 1)
    with pytest.raises(InputError, match="more than 1 files"):
        read("c")


@pytest.mark.parametrize("name", ["folder", "a.docx", "a.pdf", "a.html", "a.csv", "a.json"])
def test_a_mistyped_path_is_named_as_missing(read, name):
    with pytest.raises(InputError, match="does not exist"):
        read(name)
