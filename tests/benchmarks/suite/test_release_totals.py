"""All releases of one table keep to one total, however the table is saved."""

import json

import numpy as np
import pandas as pd
import pytest

import fedgenbench as fgb
from fedgenbench.federated.privacy.noise import ReleaseNoise


def table(seed, rows=400):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({name: rng.choice(["low", "high"], rows) for name in ("class", "group")})


@pytest.fixture
def release(tmp_path):
    columns = (
        f'[[column]]\nname = "{name}"\nkind = "category"\ncategories = ["low", "high"]\n'
        for name in table(0)
    )
    (tmp_path / "schema.toml").write_text("format_version = 1\n" + "".join(columns))

    def make(rows, name, output="runs", ends="\n", generator="independent", **settings):
        rows.to_csv(tmp_path / name, index=False, lineterminator=ends)
        settings = {"release": True, "schema": f"{tmp_path}/schema.toml"} | settings
        options = {"dataset": tmp_path / name, "output_dir": tmp_path / output, "preset": "smoke"}
        return fgb.run("flaim", generator, settings=settings, **options)[0]

    return make


def test_the_same_rows_are_not_released_twice(release, tmp_path, monkeypatch):
    first = release(table(0), "first.csv")
    monkeypatch.chdir(tmp_path)
    assert release(table(0), "first.csv", schema="./schema.toml").folder == first.folder
    for rows, ends in (
        (table(0), "\r\n"),
        (table(0).sample(frac=1, random_state=0), "\n"),
        (pd.concat([table(1, 1), table(0)]), "\n"),
        (table(0)[100:300], "\n"),
    ):
        with pytest.raises(fgb.InputError, match=f"released before: .*{first.folder.name}"):
            release(rows, "other.csv", "elsewhere", ends)
    assert not (tmp_path / "elsewhere").exists()
    assert release(table(1), "unrelated.csv").privacy["table_total"]["releases"] == 1


def test_a_larger_delta_buys_no_second_release(release):
    release(table(0), "first.csv")
    with pytest.raises(fgb.InputError, match="no larger δ"):
        release(table(0), "first.csv", epsilon=0.3, delta=0.05)


def test_what_is_shared_does_not_tell_whether_the_table_was_recognised(release):
    release(table(0), "first.csv")
    known, new = (release(table(n), f"{n}.csv", f"runs{n}", total_epsilon=2) for n in (0, 1))
    assert [run.privacy["table_total"]["releases"] for run in (known, new)] == [2, 1]
    one, other = (json.loads((r.folder / "share/privacy.json").read_text()) for r in (known, new))
    assert one == other and one["total_epsilon"] == 2


def test_the_default_release_resumes_with_the_same_answers_and_samples(release, monkeypatch):
    rows, gaussian, answers = table(0, 2000), ReleaseNoise.gaussian, {}
    first, second = rows.columns[:2]
    rows[second] = rows[first]

    def crash_in_a_pass(self, values, sigma, key):
        fresh, answer = key not in answers, gaussian(self, values, sigma, key)
        np.testing.assert_array_equal(answers.setdefault(key, answer), answer)
        if fresh and len(answers) == 5:
            raise KeyboardInterrupt
        return answer

    monkeypatch.setattr(ReleaseNoise, "gaussian", crash_in_a_pass)
    with pytest.raises(KeyboardInterrupt):
        release(rows, "a.csv", generator=None, iterations=30)
    done = release(rows, "a.csv", generator=None, iterations=30)
    assert (done.generator, done.privacy["table_total"]["releases"]) == ("mixture_aim", 1)
    drawn = fgb.sample(done.folder, 300, where={first: "low"})
    assert set(drawn[first]) == {"low"} and np.mean(drawn[second] == "low") > 0.8
