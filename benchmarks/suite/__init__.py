"""The built-in benchmarks, each in a folder that is named like its `--benchmark`.

settings.py    Its settings.
rows.toml      Its built-in generators.
data.py        Loads its data, and divides it among clients.
benchmark.py   Its `Benchmark`: how it trains, generates, evaluates and plots.
metrics.py     The scores that only it has.
plots.py       Its pictures.
"""
