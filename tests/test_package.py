"""What the package promises as a whole: a light import, a choice of kernels, and a documented interface."""

import inspect
import os
import re
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import pytest

import cylogit
from cylogit import plots

REFERENCE = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
PUBLIC = {name: getattr(module, name) for module in (cylogit, plots) for name in module.__all__}
CLASSES = [name for name, value in PUBLIC.items() if inspect.isclass(value) and not issubclass(value, Warning)]

DENSE_FITS = """
import sys
import numpy as np
import cylogit

X = np.random.default_rng(0).normal(size=(200, 3))
y = X[:, 0] + np.sin(np.arange(200)) > 0
for model in cylogit.LogisticRegression(), cylogit.LogisticRegression(l1_ratio=1), cylogit.LogisticRegression(C=np.inf):
    model.fit(X, y).predict_proba(X)
    model.fit(X, np.arange(200) % 3).predict_one(X[0])
cylogit.LogisticRegressionCV().fit(X, y, groups=np.arange(200) // 5).score(X, y)
cylogit.GDClassifier().fit(X.tolist(), np.where(y, "yes", "no").tolist()).predict(X)
cylogit.SGDClassifier().fit(X, y).save("model.cylogit")
cylogit.load("model.cylogit").partial_fit(X, y)
cylogit.logistic_path(X, y)
cylogit.fit_many(X, y, groups=np.arange(200) % 2)
result = cylogit.logit(X, y, cov_type="HC1")
result.p, result.conf_int(), result.aic, result.null_deviance
print(*sys.modules)
"""


def run_python(script, folder, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)


def test_dense_fits_load_numpy_alone(tmp_path):
    run = run_python(DENSE_FITS, tmp_path)
    assert run.returncode == 0, run.stderr
    assert not {"scipy", "sklearn", "pandas", "narwhals", "tqdm", "matplotlib", "dask"} & set(run.stdout.split())


def test_environment_chooses_the_kernels(build, tmp_path):
    script = "import cylogit; print(cylogit.show_config()['build'], cylogit._kernels.exact.__name__)"
    assert run_python(script, tmp_path, CYLOGIT_KERNELS=build).stdout == f"{build} cylogit._kernels.{build}.exact\n"


def test_unknown_kernels_are_refused(tmp_path):
    assert (
        "ImportError: CYLOGIT_KERNELS is 'mmx'" in run_python("import cylogit", tmp_path, CYLOGIT_KERNELS="mmx").stderr
    )


def members_of(cls):
    kinds = (property, cached_property)
    members = inspect.getmembers(cls, lambda value: inspect.isroutine(value) or isinstance(value, kinds))
    return {name: value for name, value in members if not name.startswith("_")}


def entries_of(value, section):
    """The names that one section of a NumPy-style docstring describes."""
    found = re.search(rf"^{section}\n-+\n(.*?)(?=^\w[\w ]*\n-+$|\Z)", inspect.getdoc(value), re.DOTALL | re.MULTILINE)
    heads = re.findall(r"^[\w*][^:\n]*", found[1], re.MULTILINE) if found else []
    return {name.strip(" *") for head in heads for name in head.split(",")}


def parameters_of(value):
    return set(inspect.signature(value).parameters) - {"self"}


@pytest.mark.parametrize("name", PUBLIC)
def test_public_name_is_documented(name):
    value = PUBLIC[name]
    assert re.search(rf"`(plots\.)?{name}\b", REFERENCE)
    assert value.__doc__
    if inspect.isfunction(value) or hasattr(value, "fit"):
        assert entries_of(value, "Parameters") == parameters_of(value)
    if inspect.isfunction(value):
        assert entries_of(value, "Returns")
    if name in CLASSES:
        attributes = entries_of(value, "Attributes")
        assert attributes
        assert [attribute for attribute in attributes if f"`{attribute}`" not in REFERENCE] == []


@pytest.mark.parametrize("name", CLASSES)
def test_public_members_are_documented(name):
    for member, value in members_of(PUBLIC[name]).items():
        assert f"`{re.sub('^set_.*_request$', 'set_fit_request', member)}" in REFERENCE
        assert inspect.getdoc(value), member
        if inspect.isfunction(value) and entries_of(value, "Parameters"):  # a short method says it all in prose
            assert entries_of(value, "Parameters") == parameters_of(value), member
