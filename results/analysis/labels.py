"""Labels table rows and test sets by the settings that distinguish them."""

import json
import math
import re
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import pandas as pd

from ..store.schema import MetricInfo, TaskInfo

TUNED = "tuned"
"""The placeholder for the value of a setting that a search chose."""
NO_VALUE = ("", TUNED)
CONVENTIONS = tomllib.loads(Path(__file__).with_name("conventions.toml").read_text("utf-8"))


def format_value(value: Any) -> str:
    """Format `value` as it is written in a sweep, or as "" if it is null."""
    if pd.isna(value):
        return ""
    if pd.api.types.is_bool(value):
        return str(value).lower()
    # pandas converts an integer column with nulls to float.
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def format_settings(frame: pd.DataFrame) -> pd.DataFrame:
    columns = {}
    for key, column in frame.items():
        codes, values = pd.factorize(column, use_na_sentinel=False)
        columns[key] = pd.Index([format_value(value) for value in values], dtype=object).take(codes)
    return pd.DataFrame(columns, frame.index, dtype=object)


def format_list(items: Iterable[str], limit: int = 6) -> str:
    items = list(items)
    return ", ".join(items[:limit]) + (f" and {len(items) - limit} more" if items[limit:] else "")


def format_metric(metric: MetricInfo) -> str:
    """Return the label of `metric` for use in mid-sentence. An acronym stays in upper case."""
    label = metric["label"]
    return label[0].lower() + label[1:] if label[1:2].islower() else label


def choose_decimals(values: Iterable[float]) -> int:
    """Return 2, or more decimals if the largest of `values` needs them for two digits."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0)
    return max(2, 1 - math.floor(math.log10(largest))) if largest else 2


def strip_directories(settings: pd.DataFrame) -> pd.DataFrame:
    """Shorten absolute paths to their base names, if unambiguous, because reports are shared."""
    shortened = {}
    for key, column in settings.items():
        names = {text: _get_base_name(text) for text in column.unique()}
        if len(set(names.values())) == len(names):
            shortened[key] = column.map(names).astype(object)
    return settings.assign(**shortened)


def extract_settings(rows: pd.DataFrame, info: TaskInfo, searches: pd.DataFrame) -> pd.DataFrame:
    """Return the settings of `rows` as text, with TUNED for those that one of `searches` chose."""
    keys = dict.fromkeys([*info["keys"], *info["method_keys"]])
    columns = [key for key in keys if key not in ("task", "data", "seed")]
    settings = format_settings(rows.reindex(columns=columns))
    proposals = searches.drop_duplicates("search_id").dropna(subset="search_params")
    for search_id, params in zip(proposals.search_id, proposals.search_params, strict=True):
        for name in json.loads(params):
            # A parameter that is not a key is an endpoint of a key's schedule, such as tau_start.
            key = name if name in settings else name.rpartition("_")[0]
            if key in settings:
                settings.loc[rows.search_id.isin([search_id]), key] = TUNED
    return strip_directories(settings)


def build_test_set_names(rows: pd.DataFrame, settings: pd.DataFrame, info: TaskInfo) -> pd.Series:
    """Return each row's test set name, which is unique to its test keys and test samples."""
    keys = info["test_keys"]
    names = settings["category"] if "category" in keys else _make_blank(rows)
    # A variation such as partial scans is named only where it is enabled.
    assignments = [
        _format_assignments(settings, key).mask(settings[key].isin(["false", "0"]), "")
        for key in keys
        if (settings[key].groupby(names).nunique() > 1).any()
    ]
    names = _join_columns(names, *assignments)
    names = names.mask(names == "", "test set")
    names = names.mask(rows.generated.eq(True), names + " (generated)")
    is_ambiguous = rows.test_fingerprint.groupby(names).transform("nunique") > 1
    fingerprints = rows.test_fingerprint.astype(object).str[:8]
    return names.mask(is_ambiguous, names + " [" + fingerprints + "]")


def build_training_data_names(
    rows: pd.DataFrame, settings: pd.DataFrame, test_sets: pd.Series, info: TaskInfo
) -> pd.Series:
    """Return short data fingerprints on test sets where no key explains differing data, or ""."""
    groups = [test_sets, *(settings[key] for key in info["training_keys"] if key in settings)]
    differs = rows.data_fingerprint.groupby(groups).transform("nunique") > 1
    is_needed = differs.groupby(test_sets).transform("any")
    return _make_blank(rows).mask(is_needed, rows.data_fingerprint.astype(object).str[:8])


def find_varying_keys(settings: pd.DataFrame) -> list[str]:
    """Return the keys with several values, except the two that a method's name contains."""
    counts = settings.mask(settings.isin(NO_VALUE)).nunique()
    return [key for key in counts.index[counts > 1] if key not in ("representation", "gradient")]


def find_swept_keys(
    settings: pd.DataFrame, test_sets: pd.Series, methods: pd.Series, method_keys: Iterable[str]
) -> list[str]:
    """Return the keys whose values differ between rows on one test set."""
    # A method may leave any of `method_keys` unset. For other keys, unset is a distinct value.
    shared = settings.columns.difference(method_keys)
    conditions = settings.assign(**settings[shared].mask(settings[shared] == "", "unset"))
    varying = {key for _, rows in conditions.groupby(test_sets) for key in find_varying_keys(rows)}
    keys = [key for key in settings if key in varying]
    if (settings.gradient == "").all():  # The task defines the names of its methods.
        return [key for key in keys if not _is_implied_by_method(settings[key], methods)]
    return keys


def _is_implied_by_method(values: pd.Series, methods: pd.Series) -> bool:
    """Return whether each method's name contains its value, or all that set one share it."""
    pairs = {(method, value) for method, value in zip(methods, values, strict=True) if value}
    is_in_name = all(value in re.split(r"[ ()]", method) for method, value in pairs)
    is_one_per_method = (values.groupby(methods).nunique() == 1).all()
    return is_one_per_method and (is_in_name or len({value for _, value in pairs}) == 1)


def get_majority_values(settings: pd.DataFrame, keys: Iterable[str]) -> dict[str, str]:
    """Return, for each of `keys`, the value that at least 75% of the rows have, if any.

    For `loss` a simple majority suffices, so that a method has the same label across tables.
    """
    values = {}
    for key in keys:
        shares = settings[key][~settings[key].isin(NO_VALUE)].value_counts(normalize=True)
        if len(shares) > 1 and (shares.iloc[0] > 0.5 if key == "loss" else shares.iloc[0] >= 0.75):
            values[key] = shares.index[0]
    return values


def build_row_labels(
    rows: pd.DataFrame, settings: pd.DataFrame, keys: Sequence[str], omitted: dict[str, str]
) -> pd.Series:
    """Return each row's method, then key=value for each of `keys` whose value is not `omitted`."""
    assignments = [
        _format_assignments(settings, key).mask(settings[key] == omitted.get(key), "")
        for key in keys
    ]
    tuned = _make_blank(rows).mask(rows.search_id.notna(), f"({TUNED})")
    return _join_columns(rows.method.astype(object), *assignments, tuned)


def deduplicate_labels(labels: pd.Series, test_sets: pd.Series, versions: pd.Series) -> pd.Series:
    """Make `labels` unique per test set by appending the code version, or else the cell_id."""
    labels = labels.copy()
    for label in labels[_find_duplicates(labels, test_sets)].unique():
        tokens = versions[labels == label].map(str.split)
        common = set.intersection(*map(set, tokens))
        suffixes = [" ".join(token for token in row if token not in common) for row in tokens]
        labels[tokens.index] = [f"{label} [{suffix}]" if suffix else label for suffix in suffixes]
    is_duplicate = _find_duplicates(labels, test_sets)
    labels[is_duplicate] = [f"{label} [{id_[:8]}]" for id_, label in labels[is_duplicate].items()]
    return labels


def sort_labels(labels: pd.Series, settings: pd.DataFrame, keys: Sequence[str]) -> list[str]:
    """Sort as the paper's tables do: by the gradient's block, the representation, then `keys`."""
    indices = {name: index for index, name in enumerate(CONVENTIONS["representations"])}
    blocks = {name: style["block"] for name, style in CONVENTIONS["gradients"].items()}
    labels = labels.drop_duplicates()
    rows = settings.loc[labels.index, ["representation", "gradient", *keys]].to_numpy()
    sort_keys = {
        label: (
            (blocks[gradient], "") if gradient in blocks else (len(blocks), gradient),
            indices.get(representation, len(indices)),
            representation,
            gradient,
            label.count("="),  # Rows with the majority values come first.
            *map(get_natural_sort_key, values),
            label,
        )
        for label, (representation, gradient, *values) in zip(labels, rows, strict=True)
    }
    return sorted(sort_keys, key=sort_keys.__getitem__)


def get_natural_sort_key(text: str) -> tuple[float, str]:
    """Return a key that sorts numbers by value, before all other text."""
    try:
        return float(text.partition(" ")[0]), text
    except ValueError:
        return math.inf, text


def _get_base_name(text: str) -> str:
    path = PureWindowsPath(text)  # This class accepts both path separators.
    return path.name if path.root and path.name else text


def _format_assignments(settings: pd.DataFrame, key: str) -> pd.Series:
    return (f"{key}=" + settings[key]).mask(settings[key].isin(NO_VALUE), "")


def _join_columns(*columns: pd.Series) -> pd.Series:
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return pd.Series([" ".join(filter(None, row)) for row in rows], columns[0].index, dtype=object)


def _make_blank(rows: pd.DataFrame) -> pd.Series:
    return pd.Series("", rows.index, dtype=object)


def _find_duplicates(labels: pd.Series, test_sets: pd.Series) -> pd.Series:
    return pd.concat([labels, test_sets], axis=1).duplicated(keep=False)
