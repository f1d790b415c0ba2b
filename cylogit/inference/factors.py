"""The values of a formula's factors, checked before formulaic encodes them. Importing this module needs formulaic."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas
from formulaic import transforms
from formulaic.materializers import PandasMaterializer
from formulaic.materializers.types import FactorValues

from cylogit.inference.columns import refuse_unseen, with_levels
from cylogit.inference.expressions import is_offset, plain_variable, unmarked

_LABELLED = (pandas.Series, pandas.DataFrame)


class OtherRowsError(ValueError):
    """A factor's values belong to other rows than the frame's."""


def C(data: Any, contrasts: Any = None, *, levels: Any = None, **options: Any) -> Any:
    """formulaic's C, but a value outside `levels` is missing, not the reference level."""
    if levels is not None:
        levels, data = list(levels), getattr(data, "__wrapped__", data)
        data = pandas.Series(with_levels(data, levels), data.index if isinstance(data, pandas.Series) else None)
    return transforms.C(data, contrasts, levels=levels, **options)


FUNCTIONS = transforms.TRANSFORMS | {"C": C}


def _holds_rows(values: Any, index: Any) -> bool:
    return values.index.is_unique and values.index.nlevels == index.nlevels and index.isin(values.index).all()


class Factors(PandasMaterializer):
    """Pairs each factor's values with the frame's rows. That is all an outcome needs."""

    def __init__(self, frame: Any, context: Mapping[str, Any], has_training_rows: bool = True) -> None:
        context, index = dict(context), frame.index
        for name, value in context.items():  # now, since most functions drop the labels
            if isinstance(value, _LABELLED) and len(value) == len(index) and not value.index.equals(index):
                context[name] = value.reindex(index) if index.is_unique and _holds_rows(value, index) else value
        super().__init__(frame, {"C": C} | context)
        self.has_training_rows = has_training_rows

    @PandasMaterializer.override
    def _evaluate_factor(self, factor: Any, spec: Any, drop_rows: set[int]) -> Any:
        evaluated = super()._evaluate_factor(factor, spec, drop_rows)
        if evaluated.metadata.kind.value != "constant":
            values = self._aligned(factor, evaluated.values.__wrapped__)
            evaluated = replace(evaluated, values=self.checked(factor, values, evaluated.metadata))
            self.factor_cache[factor.expr] = evaluated
        return evaluated

    def checked(self, factor: Any, values: Any, metadata: Any) -> Any:
        """What formulaic is to encode."""
        return FactorValues(values, metadata)

    def _aligned(self, factor: Any, values: Any) -> Any:
        index = self.data.index
        if isinstance(values, list | tuple):
            values = pandas.Series(values)
        if isinstance(values, _LABELLED):
            if values.index.equals(index) or values.index.equals(pandas.RangeIndex(len(index))):
                return values
            # The labels of new rows say nothing about which of the caller's values are theirs.
            if (self.has_training_rows or len(values) == len(index)) and _holds_rows(values, index):
                return values.reindex(index)
        elif getattr(values, "shape", ())[:1] in ((), (len(index),)):
            return values
        raise OtherRowsError(
            f"The term {unmarked(factor.expr)!r} has values for other rows than the {len(index)} of the data. "
            "Make what it reads a column of the data."
        )


class Predictors(Factors):
    """Also settles which factors are categories, and their levels. `trained` is the fitted spec, for new rows."""

    def __init__(self, frame: Any, context: Mapping[str, Any], trained: Any = None, same_rows: bool = True) -> None:
        super().__init__(frame, context, same_rows)
        self.trained = trained

    @PandasMaterializer.override
    def checked(self, factor: Any, values: Any, metadata: Any) -> Any:
        """Categories as a Categorical with no missing value, truths as their two indicators, and the rest as floats."""
        if getattr(values, "ndim", 0) != 1:
            return FactorValues(values, metadata)
        values = values if isinstance(values, pandas.Series) else pandas.Series(values, copy=False)
        if self.trained is None:
            levels, is_boxed = None, values.dtype == object and not metadata.encoder
            values = values.infer_objects() if is_boxed else values
            is_category = values.dtype.kind in "OU" or (metadata.kind.value == "categorical" and not is_boxed)
        else:  # the type that pandas gives a few new values may not be the one in training
            levels = self.trained.encoder_state.get(factor.expr, (None, {}))[1].get("categories")
            is_category = levels is not None or metadata.encoder
        if is_category:
            metadata = metadata if metadata.encoder else metadata.replace(spans_intercept=True)
            return FactorValues(pandas.Series(self._categories(factor, values, levels)), metadata, kind="categorical")
        if values.dtype.kind not in "iufbO":
            return FactorValues(values, metadata)
        numbers = values.to_numpy(float, na_value=np.nan) if values.dtype != float else values.to_numpy()
        if self.trained is None:
            has_two_levels = values.dtype.kind == "b" and not is_offset(factor.expr)
        elif has_two_levels := any(f":{factor.expr}[False]" in f":{name}" for name in self._names_with(factor)):
            unseen = (numbers != 0) & (numbers != 1)
            refuse_unseen(unmarked(factor.expr), values.array, unseen, (False, True))
        if not has_two_levels:
            return FactorValues(numbers, metadata, kind="numerical", spans_intercept=False)
        # A factor, as in R. Where False is the reference, the other column goes by the plain name.
        indicators = {"False": 1 - numbers, "True": numbers}
        return FactorValues(
            indicators, kind="numerical", spans_intercept=True, drop_field="False", format_reduced="{name}"
        )

    def _names_with(self, factor: Any) -> list[str]:
        return [name for part in self.trained.structure if factor in part.term.factors for name in part.columns]

    def _categories(self, factor: Any, values: Any, levels: list[Any] | None) -> Any:
        values = pandas.Categorical(values)
        if (missing := values.isna()).any():
            raise ValueError(
                f"The term {unmarked(factor.expr)!r} has a missing value (NaN or null) at row {missing.argmax()}. "
                "Give every value a level, or drop such rows first."
            )
        if levels is None:
            return with_levels(values, values.categories[np.flatnonzero(np.bincount(values.codes))].tolist())
        known, name = with_levels(values, levels), plain_variable(factor.expr)
        refuse_unseen(name if name in self.data else unmarked(factor.expr), values, known.isna(), levels)
        return known
