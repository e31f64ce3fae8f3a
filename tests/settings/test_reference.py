import re
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbfilter.settings import build, load, reference

ROOT = Path(__file__).parents[2]
SAMPLE = reference.sample(reference.SAMPLE_VALUES)


@pytest.mark.parametrize("path", reference.generated())
def test_generated_files_are_current(path):
    current = (ROOT / path).read_text(encoding="utf-8") == reference.generated()[path]
    assert current, f"{path} is stale: run `python -m nbfilter.settings.reference`"


def test_the_sample_loads():
    assert load(ROOT / "config/nbfilter.toml").proxy.placement == "before-queue"


def test_the_defaults_shown_are_the_real_ones():
    uncommented, count = re.subn(r"(?m)^#(\w+ = .*)(?<!# example)$", r"\1", SAMPLE)
    assert count > 20
    assert build(tomllib.loads(uncommented)).model_dump() == build(reference.SAMPLE_VALUES).model_dump()


def test_every_example_is_toml_and_every_key_is_described():
    assert tomllib.loads(re.sub(r"(?m)^#(?=\w+ = )", "", SAMPLE))["thresholds"]["reject"] == 0.999
    assert not re.search(r"(?m)\|  \|$", reference.page())


VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None)
@given(VALUES | st.just("\x7f"))
def test_toml_values_read_back(value):
    assert tomllib.loads(f"key = {reference.toml(value)}")["key"] == value
