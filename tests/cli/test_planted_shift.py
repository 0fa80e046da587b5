import json
import random

from tests.support.stand_in_wire import instance_of


def test_a_planted_shift_is_found_in_its_field_and_in_no_other(lab):
    def reply(seen):
        rng = random.Random(seen.seed)
        answer = instance_of(seen.schema, rng)
        name, field = next(iter(seen.schema["properties"].items()))
        if name != "urgency" and rng.random() < 0.5:
            answer[name] = field["enum"][0]
        return json.dumps(answer)

    (lab.folder / "prompts.csv").write_text("id,text\n" + "".join(f"{n},Message {n}\n" for n in range(20)))
    lab.with_schema().study["schema"]["runs"][0]["samples"] = 20
    lab.server.reply = reply
    lab.cli("run")
    assert lab.rows("SELECT variant, field FROM schema_verdicts WHERE verdict = 'effect'") == [
        ("vacuous", "urgency")
    ]
    assert lab.column("SELECT field FROM schema_sensitivity ORDER BY rank") == ["urgency", "mood"]


def test_a_server_that_never_shows_the_schema_is_refused(lab):
    lab.with_schema().study["models"]["a"] = lab.model("ollama", schema_in_prompt=False)
    assert "schema_delivered" in lab.cli("run", expect=3).err
    assert lab.column("SELECT count(*) FROM schema_results") == [0]
