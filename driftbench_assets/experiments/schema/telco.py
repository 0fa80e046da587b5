"""Prompts from IBM's Telco Customer Churn sample. The `Churn` column is never read."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.schema.labels import column_values, row_ids
from driftbench_assets.experiments.schema.settings import Telco
from driftbench_assets.hashing import digest
from driftbench_assets.inputs.download import download
from driftbench_assets.inputs.tables import read_table

URL = (
    "https://raw.githubusercontent.com/IBM/telco-customer-churn-on-icp4d/"
    "d5371f5d83a446ad5673cbcca3b814b926491f8a/data/Telco-Customer-Churn.csv"
)
SHA256 = "16320c9c1ec72448db59aa0a26a0b95401046bef5d02fd3aeb906448e3055e91"
LABELLED_FIELD = "risk_tier"
# In the order in which they are drawn: 50 customers are 13 HIGH, 13 MODERATE, 12 CRITICAL and 12 LOW.
TIERS = ("HIGH", "MODERATE", "CRITICAL", "LOW")

_PROTECTIONS = {
    "OnlineSecurity": "online security",
    "OnlineBackup": "online backup",
    "DeviceProtection": "device protection",
    "TechSupport": "tech support",
}
_EXTRAS = {**_PROTECTIONS, "StreamingTV": "TV streaming", "StreamingMovies": "film streaming"}
_FLAGS = (
    "SeniorCitizen",
    "Partner",
    "Dependents",
    "PhoneService",
    "MultipleLines",
    "PaperlessBilling",
    *_EXTRAS,
)
_FLAG_VALUES = ("yes", "1", "no", "0", "no phone service", "no internet service")
_PHRASES = {
    "Contract": {"month-to-month": "month-to-month", "one year": "one-year", "two year": "two-year"},
    "InternetService": {"dsl": "DSL internet", "fiber optic": "fiber internet", "no": "no internet"},
    "PaymentMethod": {
        "electronic check": "electronic check",
        "mailed check": "mailed check",
        "bank transfer (automatic)": "automatic bank transfer",
        "credit card (automatic)": "automatic credit card",
    },
}
_NUMBERS = ("tenure", "MonthlyCharges", "TotalCharges")


@dataclass(frozen=True)
class Customer:
    id: str
    has: frozenset[str]
    """The yes-or-no columns that say yes."""
    contract: str
    internet: str
    payment: str
    months: int
    monthly: float
    total: float | None


def read_customers(source: Telco, downloads: Path, offline: bool) -> list[Customer]:
    path = source.path or downloads / "Telco-Customer-Churn.csv"
    if source.path is None:
        download(URL, path, SHA256, offline=offline)
    table = read_table(path, required=("customerID", *_FLAGS, *_PHRASES, *_NUMBERS))
    words = {}
    for name, allowed in {**dict.fromkeys(_FLAGS, _FLAG_VALUES), **_PHRASES}.items():
        words[name] = [(cell or "").strip().lower() for cell in column_values(table, name)]
        for word, line in zip(words[name], table.lines, strict=True):
            if word not in allowed:
                raise InputError(
                    f"{path}, line {line}: `{name}` is {word!r}. Use one of: {', '.join(allowed)}."
                )
    months, monthly, total = (table.numbers(table.column(name) or name) for name in _NUMBERS)
    customers = []
    for row, key in enumerate(row_ids(path, table, "customerID")):
        tenure, charge = months[row], monthly[row]
        if tenure is None or charge is None:
            raise InputError(f"{path}, line {table.lines[row]}: fill in `tenure` and `MonthlyCharges`.")
        has = frozenset(name for name in _FLAGS if words[name][row] in ("yes", "1"))
        contract, internet, payment = (phrases[words[name][row]] for name, phrases in _PHRASES.items())
        customers.append(Customer(key, has, contract, internet, payment, int(tenure), charge, total[row]))
    return customers


def tier_by_points(customer: Customer) -> str:
    """From the contract, tenure, kind of internet and way of paying."""
    points = (
        {"month-to-month": 3, "one-year": 1, "two-year": 0}[customer.contract]
        + (customer.months <= 12)
        + (customer.months <= 36)
        + (customer.internet == "fiber internet")
        + (customer.payment == "electronic check")
    )
    return "CRITICAL" if points >= 6 else "HIGH" if points >= 4 else "MODERATE" if points >= 2 else "LOW"


def tier_by_ties(customer: Customer) -> str:
    """From what holds the customer and the size of the bill, as a decision tree."""
    tied = len(customer.has & {"Partner", "Dependents", *_PROTECTIONS}) >= 3
    dear = customer.monthly >= 70
    if customer.contract != "month-to-month":
        return "MODERATE" if dear and not (tied and customer.contract == "two-year") else "LOW"
    if tied:
        return "HIGH" if dear else "MODERATE"
    return "CRITICAL" if dear else "HIGH"


RULES: dict[str, Callable[[Customer], str]] = {"points": tier_by_points, "ties": tier_by_ties}


def draw(customers: list[Customer], count: int, seed: int) -> list[Customer]:
    """Takes the tiers in turn and, within a tier, each kind of customer before any kind twice.

    A larger `count` extends a smaller one, so no paid sample is lost.
    """
    if count > len(customers):
        raise InputError(f"`telco.customers` is {count}, but the table has {len(customers)} rows. Lower it.")
    seen: Counter[object] = Counter()

    def turn(group: object) -> int:
        seen[group] += 1
        return seen[group]

    shuffled = sorted(customers, key=lambda customer: digest([seed, customer.id]))
    spread = sorted(shuffled, key=lambda c: turn((tier_by_points(c), c.contract, c.internet, c.months // 24)))
    return sorted(spread, key=lambda c: (turn(tier_by_points(c)), TIERS.index(tier_by_points(c))))[:count]


def paragraph(customer: Customer) -> str:
    has = customer.has
    person = "This person is a senior with" if "SeniorCitizen" in has else "This person has"
    partner = "a partner" if "Partner" in has else "no partner"
    dependents = "dependents" if "Dependents" in has else "no dependents"
    months = f"{customer.months} month{'' if customer.months == 1 else 's'} ago"
    phone = "several phone lines" if "MultipleLines" in has else "one phone line"
    extras = ", ".join(phrase for name, phrase in _EXTRAS.items() if name in has)
    total = "" if customer.total is None else f", ${customer.total:,.2f} so far"
    return (
        f"{person} {partner} and {dependents}. "
        f"They joined {months if customer.months else 'this month'} "
        f"and are on a {customer.contract} contract. "
        f"They have {phone if 'PhoneService' in has else 'no phone line'} and {customer.internet}, "
        f"with {extras or 'no extras'}. "
        f"They pay ${customer.monthly:,.2f} a month by {customer.payment}{total}, "
        f"and get {'paperless' if 'PaperlessBilling' in has else 'paper'} bills."
    )
