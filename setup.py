"""Lists the packages, which setuptools cannot find where folders and import names differ."""

from setuptools import find_namespace_packages, setup

FOLDERS = {
    "fedgenbench": "fedgenbench",
    **{f"fedgenbench.{name}": name for name in ("benchmarks", "data", "federated", "models")},
    "fedgenbench.benchmarks.published": "results",
    "benchmarks": "benchmarks",  # Only the commands, for `python -m benchmarks.run`.
}
NO_CODE = "*templates", "*weights", "*shipped", "*__pycache__*"

inner = [
    f"fedgenbench.{folder}.{package}"
    for folder in ("benchmarks", "data", "federated", "models")
    for package in find_namespace_packages(folder, exclude=NO_CODE)
]
setup(packages=[*FOLDERS, *inner], package_dir=FOLDERS)
