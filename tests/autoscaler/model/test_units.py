import contextlib
import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.model.units import (
    LARGEST,
    describe_amount,
    format_duration,
    format_quantity,
    parse_duration,
    parse_quantity,
)

SUFFIXES = {
    **{f"{letter}i": Fraction(2) ** (10 * power) for power, letter in enumerate("KMGTPE", 1)},
    **{letter: Fraction(1000) ** power for power, letter in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{e}{power:{sign}}": Fraction(10) ** power for e in "eE" for sign in "+-" for power in (-140, -3, 0, 2, 40)},
}
digits = st.text("0123456789", max_size=4) | st.text("09", max_size=130)


@given(st.sampled_from(["", "+", "-"]), digits, st.none() | digits, st.sampled_from(list(SUFFIXES)))
def test_a_quantity_is_its_exact_value_rounded_up(sign, whole, part, suffix):
    whole = whole if whole or part else "0"
    text = f"{sign}{whole}{'' if part is None else f'.{part}'}{suffix}"
    exact = Fraction(int(sign + whole + (part or "")), 10 ** len(part or "")) * SUFFIXES[suffix]
    for resource, scale in (("cpu", 1000), ("memory", 1)):
        assert parse_quantity(resource, text) == max(-LARGEST, min(LARGEST, math.ceil(exact * scale)))


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("0.1Gi", 107_374_183),
        ("1E", 10**18),
        ("1E3", 1000),
        (1.5e3, 1500),
        ("1e9223372036854775807", LARGEST),
        ("1e-9223372036854775807", 1),
        ("0e9223372036854775807", 0),
        pytest.param("7" * 10**6, LARGEST, id="a million digits"),
        pytest.param(f"1.{'0' * 10**6}1", 2, id="a million decimals"),
    ],
)
def test_a_quantity_at_the_edge_of_the_grammar(text, amount):
    assert parse_quantity("memory", text) == amount


@pytest.mark.parametrize(
    "text",
    ["", "Gi", "1GB", "1gi", "1K", "1 Gi", "1\n", "1e", "1e1.5", "1_0", "\u0663", "nan", math.inf, "1.2.3"],
)
def test_what_is_no_quantity_is_refused(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity("memory", text)


@pytest.mark.parametrize("parse", [parse_duration, lambda text: parse_quantity("cpu", text)])
def test_a_long_bad_text_is_refused_in_a_short_message(parse):
    with pytest.raises(ValueError, match=r"^.{,200}$"):
        parse("1" * 10**6 + "?")


@given(st.text("0123456789.+-eEKMiumnsh "))
def test_any_text_gives_a_number_or_a_value_error(text):
    with contextlib.suppress(ValueError):
        assert abs(parse_quantity("cpu", text)) <= LARGEST
    with contextlib.suppress(ValueError):
        assert math.isfinite(parse_duration(text))


@given(st.sampled_from(["cpu", "memory", "hugepages-2Mi", "pods"]), st.integers(0, 2**22), st.integers(0, 40))
def test_a_formatted_quantity_reads_back_exactly(resource, number, shift):
    assert parse_quantity(resource, format_quantity(resource, number << shift)) == number << shift


def test_amounts_are_described_in_the_units_that_people_use():
    amounts = {"cpu": 7400, "memory": 3 * 2**29, "pods": 2048}
    assert [describe_amount(*item) for item in amounts.items()] == ["7.4", "1.5Gi", "2048"]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("-0", 0),
        ("+90s", 90),
        ("1h30m", 5400),
        ("-1.5m", -90),
        (".5s1.s", 1.5),
        ("1m1ms", 60.001),
        ("2\u00b5s", 2e-6),
    ],
)
def test_a_duration_is_read_as_go_reads_it(text, seconds):
    assert parse_duration(text) == pytest.approx(seconds)


def test_a_duration_may_have_days():
    assert (parse_duration("30d"), parse_duration("1d12h")) == (parse_duration("720h"), parse_duration("1.5d"))


@pytest.mark.parametrize(
    "text", ["", "-", "10", "s", "1w", "1H", "1h 30m", "1h-30m", "1e3s", ".s", "1.2.3s", "2562048h"]
)
def test_what_go_refuses_as_a_duration_is_refused(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


@given(st.floats(0, 1e9))
def test_a_formatted_duration_reads_back_to_its_precision(seconds):
    assert abs(parse_duration(format_duration(seconds)) - seconds) <= (0.00051 if seconds < 60 else 0.5)
