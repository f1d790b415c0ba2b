"""The model file: plain values and arrays, as JSON and raw bytes in a zip archive. docs/serving.md describes it."""

from cylogit._storage.archive import Source, read_model, write_model

__all__ = ["Source", "read_model", "write_model"]
