import pytest

from driftbench_assets.errors import InputError
from driftbench_assets.inputs.tables import read_table
from driftbench_assets.masking import mask

DUMMY = "Dummy0" * 6


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Write to first.o'last+shop@mail.example.org.", "Write to [e-mail]."),
        ("'zoë@example.org'", "'[e-mail]'"),
        ("Card 4111111111111111.", "Card [card]."),
        ("4111 1111 1111 1111 12/29", "[card] 12/29"),
        ("5555-5555-5555-4444, 3782 822463 10005", "[card], [card]"),
        ("4000 4111 1111 1111 1111", "4000 [card]"),
        ("chat-4111111111111111", "chat-[card]"),
        (r'{"note": "a\n4111111111111111\nme@example.org"}', r'{"note": "a\n[card]\n[e-mail]"}'),
        (f"Use sk-ant-{DUMMY}.", "Use [credential]."),
        (f"ghp_{DUMMY} AKIA{'DUMMY000' * 2}", "[credential] [credential]"),
        (f"eyJ{DUMMY}.{DUMMY}.{DUMMY}", "[credential]"),
        (f"Authorization: Bearer {DUMMY}", "Authorization: Bearer [credential]"),
        ("postgres://app:dummy@localhost/shop", "postgres://app:[credential]@localhost/shop"),
        ('{"password": "two words", "n": 1}', '{"password": "[credential]", "n": 1}'),
        ("DB_PASSWORD=dummy and more", "DB_PASSWORD=[credential] and more"),
        ("My password is dummy42, thanks", "My password is [credential], thanks"),
        ("password: swordfish and more", "password: [credential] and more"),
        ("Here is the password: swordfish.", "Here is the password: [credential]."),
        ("Password:Hunter22, pwd: Hunter22", "Password:[credential], pwd: [credential]"),
        ("**Password:**\nHunter22", "**Password:**\n[credential]"),
        ("the password for my account was Hunter22", "the password for my account was [credential]"),
        (f"x-api-key:{DUMMY}", "x-api-key:[credential]"),
        (f"Authorization: Token {DUMMY}", "Authorization: Token [credential]"),
        (
            f"The secret is {DUMMY}. /v1?key={DUMMY}&n=1",
            "The secret is [credential]. /v1?key=[credential]&n=1",
        ),
        ("4111.1111.1111.1111, 4111 - 1111 - 1111 - 1111", "[card], [card]"),
        ("5555555555554444exp 12/28", "[card]exp 12/28"),
        ("a -----BEGIN {0} KEY-----\nabc\n-----END {0} KEY----- b".format("PRIVATE"), "a [credential] b"),
    ],
)
def test_a_secret_gives_way_to_its_kind(text, masked):
    assert mask(text) == masked
    assert mask(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "Order #W2378156, 412-1234567-1234567, item 4107812777, paid by credit_card_9513926",
        "4111 1111 1111 1112",
        "Write it as redis://:PASSWORD@HOST:6379/0.",
        "ab4111111111111111cd 9f86d081884c7d659a2feaa0c55ad015",
        "41111111-1111-1111-8111-111111111111",
        "1798700160004 20261231065607 2026-12-31T06:56:00.123456Z",
        "0.4111111111111111 and 4111111111111111.5",
        "Your password is incorrect. To reset the password: open Settings. max_tokens=400",
        "The secret is 100% cotton. The secret: patience. Your token is 128k long",
        "Your password is 12 characters or more. Password: 8-64 characters",
        "A risk-adjusted-return-for-2026, sk-learn, @someone, 3@4.50, the bearer instrument",
    ],
)
def test_other_text_stays(text):
    assert mask(text) == text


def test_an_error_about_bad_input_cuts_no_secret_in_two(tmp_path):
    (path := tmp_path / "t.csv").write_text(
        "id,text\n1,a\nThey paid for it with the card 4111 1111 1111 1111\n"
    )
    with pytest.raises(InputError) as refused:
        read_table(path, ["text"])
    assert "the card [card]' stands alone" in mask(str(refused.value))
