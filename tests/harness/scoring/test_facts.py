"""The verified fact matcher."""

import unicodedata
from decimal import Decimal

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from taugrid.scoring.facts import states_fact

STATED = {
    "José": ["Hi, JOSÉ!", "Jose\u0301's", "**José**", "_José_"],
    "Straße": ["STRASSE 4"],
    "İzmir": ["izmir", "IZMIR"],
    "Иван": ["Это ИВАН."],
    "οδός": ["ΟΔΌΣ"],
    "東京": ["配送先は東京です"],
    "서울": ["서울입니다"],
    "กรุงเทพ": ["ส่งไปกรุงเทพแล้ว"],
    "HAT010": ["航班HAT010已取消", "`HAT010`", "ＨＡＴ０１０"],
    "New York": ["**New** York", "New\u00a0York"],
    "gift_card_1": [r"gift\_card\_1"],
    "O'Hare": ["O’Hare"],
    "Acme": ["Acme™"],
    "50": [
        "- 50",
        "* $50",
        "10-50",
        "10–50",
        "$10-$50",
        "10 - 50",
        "total—50",
        "total--50",
        "Refund - $50",
        "10%-50%",
        "10€-50€",
        "10 €-50 €",
        "10元-50元",
        "50-60",
        "+50",
        "共50元",
        "５０",
        "٥٠",
        "50GB",
        "50,00",
        "_50_",
        "2*50",
        "**Total**50",
        r"\$50",
        "50²",
    ],
    "-50": [
        "-50",
        "−50",
        "− 50",
        "is –50",
        "-$50",
        "$-50",
        "-€ 50",
        "-US$50",
        "-**50**",
        "(-50.00)",
        "余额为-50元",
        "- -50",
    ],
    "-$50": ["$-50", "−50"],
    "54.04": ["54,04", "54,04 €", "$54.04.", "54.040", "1.5,54.04", "**54**.04"],
    "54,04": ["54.04"],
    "1234.56": ["1.234,56", "1 234,56", "1\u202f234,56", "1'234.56", "$1,234.56"],
    "1234": ["1,234", "1 234", "1.234,00", "1.234 €"],
    "1234567": ["1.234.567", "12,34,567"],
    "0.125": ["0,125", "$.125"],
    "2": ["1,2,3", "1, 2", "1，2", "2 100 dollar cards"],
    "7706410293": ["1008292230,7706410293"],
    "2024": ["May 5,2024"],
    "54.04 EUR": ["54,04 EUR"],
    "007": ["agent 007"],
    "2024-05-15": ["on 2024‑05‑15."],
}
NOT_STATED = {
    "Jos": ["José", "Jose\u0301"],
    "Jose": ["José", "Jose\u0301"],
    "Иван": ["Иванов"],
    "राम": ["रामायण"],
    "か": ["か\u3099"],
    "50": [
        "-50",
        "−50",
        "is -$50",
        "$-50",
        "**-50**",
        "-**$50**",
        "余额为-50元",
        "1,50",
        "50,5",
        "$.50",
        "A50",
        "Я50",
        "9:50",
    ],
    "-50": ["50", "- 50", "10-50", "$10-$50", "total—50"],
    "54": ["54,04"],
    "5404": ["54,04"],
    "4": ["54,04", "4WQ150", "2024-04-04"],
    "1.234": ["1,234", "1.234,56"],
    "234.56": ["1 234,56", "1.234,56"],
    "234": ["1,234", "1\u00a0234"],
    "123": ["1,2,3"],
    "1.2": ["1,2,3", "1.2.3"],
    "1": ["1 000"],
    "50 dollars": ["-50 dollars", "1.50 dollars"],
    "50%": ["-50%"],
    "007": ["7"],
}


@pytest.mark.parametrize(
    ("fact", "message", "expected"),
    [
        (fact, message, expected)
        for cases, expected in ((STATED, True), (NOT_STATED, False))
        for fact, messages in cases.items()
        for message in messages
    ],
)
def test_states_fact_matches_the_examples(fact, message, expected):
    assert states_fact(fact, message) is expected


@settings(max_examples=500)
@given(
    cents=st.integers(-(10**11), 10**11).filter(bool),
    separators=st.sampled_from(
        [("", "."), (",", "."), ("'", "."), ("", ","), (".", ","), (" ", ","), ("\u202f", ",")]
    ),
    minus=st.sampled_from("-−"),
    form=st.sampled_from(["{0}{1}", "{0}${1}", "${0}{1}", "{0}{1} €", "**{0}{1}**", "{0}_{1}_"]),
    context=st.sampled_from(["{}", "Total: {}.", "- {}\n- other", "({})", "合计{}元", "Refund - {}, thanks"]),
)
def test_formatted_amount_states_only_its_own_value(cents, separators, minus, form, context):
    value = Decimal(cents) / 100
    digits = f"{abs(value):,.2f}".translate(dict(zip(map(ord, ",."), separators, strict=True)))
    message = context.format(form.format(minus if cents < 0 else "", digits))
    assert states_fact(str(value), message)
    for other_value in {-value, value * 100, value + Decimal("0.01"), Decimal(int(value))} - {value}:
        assert not states_fact(str(other_value), message)


@given(word=st.text("abéñüßçдйλό", min_size=2, max_size=8), form=st.sampled_from(["NFC", "NFD"]))
def test_word_is_stated_in_any_case_and_normal_form_but_its_prefix_is_not(word, form):
    message = unicodedata.normalize(form, f"«{word.upper()}»")
    assert states_fact(word, message)
    assert not states_fact(word[:-1], message)


@settings(max_examples=500)
@given(st.text("0129 ,.-−$€'*_:aé中", min_size=1, max_size=10).filter(str.strip))
@example("9" * 5000)
def test_any_text_states_itself(text):
    assert states_fact(text, text)
