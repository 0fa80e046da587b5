import pytest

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
        "A risk-adjusted-return-for-2026, sk-learn, @someone, 3@4.50, the bearer instrument",
    ],
)
def test_other_text_stays(text):
    assert mask(text) == text
