import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core import settings
from fedgenbench.benchmarks.core.settings import PRESETS, Setting
from fedgenbench.benchmarks.execution import planning
from fedgenbench.benchmarks.registry import rows
from fedgenbench.data.errors import InputError


@given(
    st.one_of(
        st.booleans(),
        st.integers(-(10**15), 10**15),
        st.floats(allow_nan=False, allow_infinity=False),
    )
)
def test_a_value_survives_being_typed(value):
    typed = settings.split_assignments([f" a.b = {value} "])["a.b"]
    parsed = settings.parse("a.b", Setting(type(value)()), typed)
    assert (parsed, type(parsed)) == (value, type(value))


@given(st.text(), st.sampled_from([True, 1, 1.0]))
def test_any_text_gives_a_value_of_the_right_type_or_an_input_error(text, default):
    with contextlib.suppress(InputError):
        assert type(settings.parse("x", Setting(default), text)) is type(default)


@pytest.mark.parametrize(
    ("setting", "given_value", "words"),
    [
        (Setting(1), "1.5", "a whole number"),
        (Setting(1), True, "a whole number"),
        (Setting(1.0), "nan", "a number"),
        (Setting(1.0), "0,5", "a number"),
        (Setting(1.0, above=0, maximum=1), "0", "above 0 and at most 1"),
        (Setting(5, minimum=2), "1", "at least 2"),
        (Setting(True), "maybe", "true or false"),
        (Setting("a", choices=("a", "b")), "c", "one of a, b"),
    ],
)
def test_a_wrong_value_is_told_what_would_do(setting, given_value, words):
    with pytest.raises(InputError, match=f"name cannot be .*{words}"):
        settings.parse("name", setting, given_value)


def test_names_may_be_short_unless_ambiguous():
    known = ["model.beta", "clients.beta", "model.gamma"]
    assert settings.with_full_names({"gamma": 1, "model.beta": 2}, known) == {
        "model.gamma": 1,
        "model.beta": 2,
    }
    with pytest.raises(InputError, match=r"clients\.beta or model\.beta"):
        settings.with_full_names({"beta": 1}, known)
    with pytest.raises(InputError, match=r"nearest are model\.gamma"):
        settings.with_full_names({"gama": 1}, known)


@pytest.mark.parametrize("benchmark", registry.BENCHMARKS.values(), ids=registry.BENCHMARKS)
@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_value_obeys_its_own_declaration(benchmark, preset):
    for owner in (benchmark, *rows.every(benchmark)):
        for dataset in benchmark.datasets:
            assert (
                settings.resolve(owner.settings, preset, dataset, {}).keys()
                == owner.settings.keys()
            )


def test_a_setting_reaches_only_the_rows_that_have_it(tmp_path):
    def planned(**overrides):
        benchmark = registry.find_benchmark("fedssyn_dsprites")
        return planning.plan(
            benchmark, ["real_data", "beta_vae"], "smoke", [0], [overrides], None, tmp_path
        )

    plain, changed = planned(), planned(gamma=7)
    assert changed[1].settings["model.gamma"] == 7
    assert changed[0].folder(tmp_path) == plain[0].folder(tmp_path)
    assert changed[1].folder(tmp_path) != plain[1].folder(tmp_path)
