"""Writing and reading the archive."""

import io
import json
import os
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import IO, Any, TypeAlias, TypeGuard, TypeVar

from cylogit._storage.values import Decoder, Encoder, UnstorableError
from cylogit._warnings import warn

Source: TypeAlias = str | os.PathLike[str] | IO[bytes]
Model = TypeVar("Model")

FORMAT = "cylogit"
VERSION = 1
MANIFEST, ARRAYS = "model.json", "arrays.bin"
SMALL = 1 << 16  # bytes; up to this, a copy in memory costs less than zipfile's many seeks in a real file


def _is_path(source: Source) -> TypeGuard[str | os.PathLike[str]]:
    if isinstance(source, (str, os.PathLike)):
        return True
    if isinstance(source, io.TextIOBase) or not hasattr(source, "seek"):
        raise TypeError(f"Expected a path or a binary file; got {type(source).__name__}.")
    return False


@contextmanager
def _replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path`, and its permissions, only once it is whole."""
    replaces = os.path.exists(path)
    if replaces and not os.path.isfile(path):  # a pipe or a device must not be replaced
        with open(path, "wb") as file:
            yield file
        return
    target = os.path.realpath(path) if os.path.islink(path) else os.fspath(path)
    draft = os.path.join(os.path.dirname(target), f".cylogit-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError, PermissionError):  # a first save, or a file system without modes
                shutil.copymode(target, draft)
            yield file
            if replaces:  # or a power cut could lose both models
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, target)
    except BaseException as error:
        with suppress(OSError):
            os.remove(draft)
        if isinstance(error, OSError) and error.filename == draft:
            error.filename = os.fspath(path)
        raise


def _write_archive(file: IO[bytes], manifest: str, encoder: Encoder) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST), manifest)  # a bare ZipInfo has no date: equal models, equal files
        member = zipfile.ZipInfo(ARRAYS)
        member.file_size = encoder.n_bytes
        with archive.open(member, "w") as arrays:
            arrays.writelines(encoder.pieces)


def write_model(destination: Source, estimator: str, state: dict[str, Any]) -> None:
    """Write a model's attributes. A parameter that cannot be stored gives way to a note that says so."""
    encoder, attributes, left_out = Encoder(), {}, []
    for name, value in state.items():
        try:
            attributes[name] = encoder.encode(value)
        except UnstorableError as error:
            if name.startswith("_") or name.endswith("_"):
                raise TypeError(f"Cannot save {name}, which holds {error}. Pickle this model instead.") from None
            attributes[name] = f"<not saved: {getattr(value, '__name__', type(value).__name__)}>"
            left_out.append(name)
    manifest = json.dumps({"format": FORMAT, "version": VERSION, "estimator": estimator, "attributes": attributes})
    opened: Any = _replacing(destination) if _is_path(destination) else nullcontext(destination)
    with opened as file:
        if encoder.n_bytes < SMALL:
            _write_archive(buffer := io.BytesIO(), manifest, encoder)
            file.write(buffer.getbuffer())
        else:
            _write_archive(file, manifest, encoder)
    if left_out:
        message = (
            f"The model was saved without {' and '.join(left_out)}, since a file holds no code. The loaded model "
            "predicts as this one does; use set_params before any call that needs them."
        )
        warn(UserWarning(message))


def _member(archive: zipfile.ZipFile, name: str, file_size: int) -> zipfile.ZipInfo:
    """A member that is no larger than the file."""
    member = archive.getinfo(name)
    if member.compress_type != zipfile.ZIP_STORED or not member.file_size == member.compress_size <= file_size:
        raise ValueError(f"{name} is compressed, or its size is wrong")
    return member


def read_model(source: Source, build: Callable[[str, dict[str, Any]], Model]) -> Model:
    """Return `build(estimator, attributes)`. Whatever is wrong with the contents, the error is a ValueError."""
    label = repr(os.fspath(source)) if _is_path(source) else "The file"
    file: Any
    with open(source, "rb") if _is_path(source) else nullcontext(source) as file:
        file_size = file.seek(0, os.SEEK_END)
        if file_size < SMALL:
            file.seek(0)
            file = io.BytesIO(file.read())
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = json.loads(archive.read(_member(archive, MANIFEST, file_size)))
                version = manifest["version"]
                if manifest["format"] != FORMAT or type(version) is not int or version < 1:
                    raise ValueError("its format is not cylogit's")
                if version <= VERSION:
                    with archive.open(member := _member(archive, ARRAYS, file_size)) as arrays:
                        decoder = Decoder(arrays, member.file_size)
                        attributes = {name: decoder.decode(value) for name, value in manifest["attributes"].items()}
                    decoder.check_all_read()
                    return build(manifest["estimator"], attributes)
        except MemoryError:
            raise
        except Exception as error:  # zipfile, json and NumPy each have several ways to say that bytes make no sense
            raise ValueError(
                f"{label} is not a cylogit model file, or is truncated or damaged ({type(error).__name__}: {error})."
            ) from error
    raise ValueError(
        f"{label} has format version {version}, newer than version {VERSION}, which this cylogit reads. "
        "Upgrade cylogit to load it."
    )
