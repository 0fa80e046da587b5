from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from driftbench_assets.retry_after import retry_after


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "9", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"retry-after": "-3"}, 0),
        ({"retry-after": "1e999"}, None),
        ({"retry-after": "soon"}, None),
        ({}, None),
    ],
)
def test_each_form_of_the_header(headers, seconds):
    assert retry_after(headers) == seconds


def test_a_date_is_counted_from_now():
    tomorrow = format_datetime(datetime.now(UTC) + timedelta(days=1), usegmt=True)
    assert retry_after({"retry-after": tomorrow}) == pytest.approx(86_400, abs=600)
