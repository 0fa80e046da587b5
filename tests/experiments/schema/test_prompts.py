from collections import Counter

import pytest

from driftbench_assets.bundled import DATA
from driftbench_assets.errors import InputError
from driftbench_assets.experiments.schema.prompts import label_agreement, load_prompts
from driftbench_assets.experiments.schema.settings import Telco
from tests.support.schema_studies import baseline_of, object_of, schema_spec

SYNTHETIC = DATA / "schema/synthetic_customers.csv"
BASELINE = baseline_of(
    object_of(
        mood={"enum": ["Very good", "ok", "OK"]},
        urgent={"type": "boolean"},
        stars={"enum": [1, 2]},
        tags={"type": "array", "items": {"enum": ["p", "q"]}},
        text={"enum": ["long", "short"]},
    )
)


def load(folder, prompts, *labels):
    paths = [folder / f"{i}.csv" for i in range(len(labels) + 1)]
    for path, content in zip(paths, (prompts, *labels), strict=True):
        path.write_text(content)
    return load_prompts(schema_spec(prompts=paths[0], labels=paths[1:]), BASELINE, 1, folder, True)


def test_labels_as_people_type_them(tmp_path):
    found = load(tmp_path, "ID,Text,Mood,Urgent,stars\n007,hello, very  GOOD ,Yes,2.0\n8,bye,OK,,\n")
    assert found.prompts["prompt_id"].to_list() == ["007", "8"]
    assert found.labels["value"].to_list() == ["Very good", "OK", "true", "2"]


def test_a_list_is_labelled_in_any_order_and_notation(tmp_path):
    found = load(tmp_path, 'id,text,tags\na,x,Q; p\nb,x,"p, q,p"\nc,x,"[""q"",""p""]"\nd,x,q\ne,x,[]\nf,x,\n')
    assert found.labels["value"].to_list() == [*['["p", "q"]'] * 3, '["q"]', "[]"]


def test_two_files_replace_the_labels_and_get_kappa(tmp_path):
    prompts = "id,text,mood\na,w,ok\nb,x,ok\nc,y,ok\nd,z,ok"
    found = load(tmp_path, prompts, "id,stars\na,1\nb,1\nc,2\nd,2", "id,stars\nd,1\nc,2\nb,1\na,1")
    assert set(found.labels["field"]) == {"stars"}
    assert label_agreement(found.labels).row(0) == ("stars", 0.5, 0.75, 4, "1.csv", "2.csv")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["id,text\na,x\na,y"], "0.csv, line 3: the id 'a' is repeated from line 2"),
        (["id,text\n,x"], "line 2: the id is blank"),
        (["id,text\na,"], "line 2: the prompt 'a' has no text"),
        (["id,text,mood\na,x,ok\nb,y,bad"], "0.csv, line 3: the label 'bad' is no value of `mood`"),
        (["id,text,mood\na,x,Ok"], "'Ok' is no value"),
        (["id,text,tags\na,x,p;r"], "'p;r' is no value of `tags`.*several with `;`"),
        (["id,text\na,x", "id,mood\nb,ok"], "1.csv, line 2: no prompt has the id 'b'"),
        (["id,text\na,x", "id,feeling\na,ok"], "labels none of the prompts"),
    ],
)
def test_bad_prompts_and_labels(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, *files)


def draw(retention, folder, seed=1, **telco):
    return load_prompts(schema_spec(telco=Telco(**telco)), retention["baseline"], seed, folder, offline=True)


def test_the_draw_is_balanced_seeded_and_extensible(retention, customers, tmp_path):
    few = draw(retention, tmp_path, path=SYNTHETIC, customers=4)
    assert few.prompts.equals(customers.prompts.head(4))
    assert Counter(few.labels.filter(labelling=1)["value"]) == Counter(
        ["CRITICAL", "HIGH", "MODERATE", "LOW"]
    )
    assert not few.prompts.equals(draw(retention, tmp_path, 2, path=SYNTHETIC, customers=4).prompts)
    assert 0 < label_agreement(customers.labels)["kappa"].item() < 1


def test_a_blank_total_is_left_out(retention, tmp_path):
    (tmp_path / "t.csv").write_text(SYNTHETIC.read_text().replace("82.00,164.00", "82.00, "))
    texts = draw(retention, tmp_path, path=tmp_path / "t.csv", customers=12).prompts["text"]
    assert texts.str.contains("so far").sum() == 11


def test_bad_telco_tables(retention, tmp_path):
    with pytest.raises(InputError, match="has 12 rows"):
        draw(retention, tmp_path, path=SYNTHETIC)
    with pytest.raises(InputError, match="offline"):
        draw(retention, tmp_path)
    (tmp_path / "t.csv").write_text(SYNTHETIC.read_text().replace("Two year", "Forever"))
    with pytest.raises(InputError, match="line 11: `Contract` is 'forever'"):
        draw(retention, tmp_path, path=tmp_path / "t.csv", customers=4)


def test_a_column_that_matches_no_field_is_reported(tmp_path):
    (note,) = load(tmp_path, "id,text,Mood,urgnet\na,x,ok,yes").notes
    assert note.startswith("0.csv: the column `urgnet`") and note.endswith("Did you mean `urgent`?")
    (note,) = load(tmp_path, "id,text\na,x", "id,mood,star\na,ok,1").notes
    assert note.startswith("1.csv: the column `star`") and note.endswith("Did you mean `stars`?")
