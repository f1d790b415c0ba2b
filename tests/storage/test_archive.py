"""The file itself: values, replacement, and damage."""

import contextlib
import datetime
import io
import json
import os
import pickle
import random
import stat
import tracemalloc
import zipfile
from decimal import Decimal

import numpy as np
import pytest
from scipy import sparse

import cylogit
from cylogit._input import Schema
from cylogit._storage import read_model, write_model


def round_trip(value):
    file = io.BytesIO()
    write_model(file, "Any", {"value_": value})
    return read_model(file, lambda _, state: state["value_"])


def model_of(n_features=300, n_nonzero=5):
    model, coef = cylogit.LogisticRegression(class_weight={"no": 2.0}), np.zeros((1, n_features))
    coef[0, np.linspace(0, n_features - 1, n_nonzero, dtype=int)] = np.arange(n_nonzero) + 0.1
    model._set_fitted(coef, np.array([0.5]), np.array(["no", "yes"]), Schema(n_features), n_iter_=np.array([3]))
    return model


def bytes_of(model):
    model.save(file := io.BytesIO())
    return file.getvalue()


def parts_of(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return json.loads(archive.read("model.json")), archive.read("arrays.bin")


def archive_of(manifest, arrays, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        archive.writestr("model.json", json.dumps(manifest))
        archive.writestr("arrays.bin", arrays)
    return file.getvalue()


def load(content):
    return cylogit.load(io.BytesIO(content))


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 10**30, 0.1, -0.0, 5e-324, float("inf"), float("nan"), "é\0\ud800", b"\xff"],
        {1: (2.0, [3]), "type": "array", (1, 2): {}},
        [np.float32(0.1), np.int8(-3), np.True_, np.str_("a"), np.datetime64("2020-01-02")],
        [datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC), Decimal("1.10")],
        np.array(["a", 1, None, (1, 2)], object),
        Schema(2, ("a", 7), {1: ("x", 2, 2.5, True)}),
    ],
    ids=type,
)
def test_values_keep_their_types(value):
    assert repr(round_trip(value)) == repr(value)


@pytest.mark.parametrize("dtype", ["f8", "f4", ">f8", "i8", "u1", "?", "U3", "S4", "M8[ns]", "m8[D]"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (40, 30)])
def test_arrays_keep_their_bits(dtype, shape):
    for share in (0, 0.1, 1):
        array = np.asarray((np.random.default_rng(0).random(shape) < share) * 7).astype(dtype).T
        found = round_trip(array)
        np.testing.assert_array_equal(found, array.astype(array.dtype.newbyteorder("=")), strict=True)
        assert found.flags.writeable


def test_signed_zeros_and_nan_survive_in_a_sparse_array():
    array = np.zeros(1000)
    array[[3, 4, 999]] = -0.0, -np.nan, 5e-324
    assert round_trip(array).tobytes() == array.tobytes()


@pytest.mark.parametrize("bits", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
@pytest.mark.parametrize("kind", [np.random.RandomState, np.random.Generator])
def test_random_sources_go_on_where_they_stopped(kind, bits):
    source = kind(getattr(np.random, bits)(1))
    source.standard_normal()
    assert round_trip(source).standard_normal(3).tolist() == source.standard_normal(3).tolist()


def test_a_sparse_model_makes_a_small_file():
    model = model_of(2**20, 100)
    assert len(bytes_of(model)) < 3000
    assert load(bytes_of(model)).coef_.tobytes() == model.coef_.tobytes()
    found = load(bytes_of(model.sparsify())).coef_
    assert sparse.issparse(found) and (found != model.coef_).nnz == 0


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    model_of().save(path := tmp_path / "model")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        model_of(400).save(path)
    assert os.listdir(tmp_path) == ["model"]
    assert path.read_bytes() == bytes_of(model_of())


def test_errors_of_the_file_system_name_the_users_path(tmp_path):
    for call in (model_of().save, cylogit.load):
        with pytest.raises(FileNotFoundError, match=r"absent.{1,2}model"):
            call(tmp_path / "absent" / "model")
        with pytest.raises(OSError):
            call(tmp_path)
        with pytest.raises(TypeError, match="path or a binary file"):
            call(None)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes and links")
def test_replacing_keeps_permissions_links_and_open_readers(tmp_path):
    path, link, plain = tmp_path / "model", tmp_path / "link", tmp_path / "plain"
    model_of().save(str(path))
    plain.touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    with path.open("rb") as reader:
        model_of(400).save(link)
        assert cylogit.load(reader).n_features_in_ == 300
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o640
    assert cylogit.load(path).n_features_in_ == 400


def test_foreign_files():
    np.savez(npz := io.BytesIO(), coef=np.ones(3))
    manifest, arrays = parts_of(bytes_of(model_of()))
    others = [archive_of(manifest | change, arrays) for change in ({"format": "other"}, {"estimator": "Popen"})]
    for content in (b"", b"a,b\n1,2\n", pickle.dumps(model_of()), npz.getvalue(), archive_of([], b""), *others):
        with pytest.raises(ValueError, match="not a cylogit model file"):
            load(content)


def test_a_newer_file():
    with pytest.raises(ValueError, match=r"version 2, newer .* Upgrade"):
        load(archive_of({"format": "cylogit", "version": 2}, b""))


def test_every_truncation():
    content = bytes_of(model_of())
    for length in range(len(content)):
        with pytest.raises(ValueError, match="truncated"):
            load(content[:length])


@pytest.fixture
def little_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6


def test_damaged_bytes_are_refused_or_harmless(little_memory, tmp_path):
    content, rng, refused = bytes_of(model_of()), random.Random(0), 0
    for _ in range(500):
        damaged, at = bytearray(content), rng.choice([rng.randrange(len(content)), -rng.randrange(140)])
        count = rng.choice([1, 1, 2, 4, 30])
        damaged[at : at + count] = rng.choice([rng.randbytes(count), b"\xff" * count, bytes(count), b""])
        (tmp_path / "model").write_bytes(damaged)
        try:
            assert bytes_of(cylogit.load(tmp_path / "model")) == content
        except ValueError as error:
            assert "damaged" in str(error)
            refused += 1
    assert refused > 350


def places(value):
    """Every (container, key) in JSON data."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def edited_models(model, values):
    """Each model that still loads after one value of the manifest is changed, under a valid checksum."""
    manifest, arrays = parts_of(bytes_of(model))
    for container, key in places(manifest):
        original = container[key]
        for container[key] in values:
            try:
                yield load(archive_of(manifest, arrays))
            except ValueError as error:
                assert "damaged" in str(error) or "newer" in str(error)
        container[key] = original


def test_edits_give_an_error_or_a_working_model(little_memory):
    values = None, -1, 0, 2**31, 2**70, 1.5, "|O8", "<U999999", [], [2**20, 2**20], {"type": "x"}
    for model in edited_models(model_of(), values):
        assert 0 <= model.predict_one(np.zeros(300), offset=0) <= 1


def test_edits_of_a_learning_state_give_an_error_or_a_model_that_learns():
    X, y, learnt = np.eye(4), [0, 1, 0, 1], 0
    for model in edited_models(cylogit.SGDClassifier(random_state=0).partial_fit(X, y, [0, 1]), (None, 2**31, [])):
        with contextlib.suppress(ValueError):  # an edited parameter is checked when it is used
            assert np.isfinite(model.partial_fit(X, y).coef_).all()
            learnt += 1
    assert learnt


def test_a_compressed_member_is_never_inflated():
    with pytest.raises(ValueError, match="compressed"):
        load(archive_of(*parts_of(bytes_of(model_of())), zipfile.ZIP_DEFLATED))


@pytest.mark.parametrize("name", ["predict", "__class__"])
def test_a_file_cannot_replace_methods(name):
    manifest, arrays = parts_of(bytes_of(model_of()))
    manifest["attributes"][name] = 1
    with pytest.raises(ValueError, match="hide a method"):
        load(archive_of(manifest, arrays))
