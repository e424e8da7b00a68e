"""Synthetic results in the stored format, for sweeps too large for a test to train."""

import hashlib
import itertools
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rotbench.results.store.migration import migrate_task_info
from rotbench.results.store.schema import COST_SCHEMA, LONG_TABLE_SCHEMAS, build_metadata

DEFAULTS = {
    **{"task": "pointcloud", "data": "shapes", "category": "chair", "backbone": "pointnet-small"},
    **{"representation": "9d", "gradient": "rpmg", "tau": "auto", "lam": "0.01", "loss": "l2"},
    **{"steps": 2000, "batch_size": 32, "lr": 0.003, "seed": 0, "points": 64},
    **{"sampling": "farthest", "rotations": "uniform-angle"},
}
RUN_COLUMNS = {
    **{"role": "final", "status": "done", "error": None, "generated": False, "device": "cpu"},
    **{"threads": 1, "versions": "torch 2", "code_version": "core@1", "data_fingerprint": "f"},
    **{"search_id": None, "search_number": None, "search_params": None, "caveats": None},
    "data_counts": json.dumps({"train": 889, "test": 100}),
}
METRICS = {
    "mean_deg": ("Mean error (°)", lambda errors: errors.mean(-1)),
    "median_deg": ("Median error (°)", lambda errors: np.median(errors, -1)),
    "acc_1": ("Within 1° (%)", lambda errors: 100 * (errors < 1).mean(-1)),
    "acc_3": ("Within 3° (%)", lambda errors: 100 * (errors < 3).mean(-1)),
    "acc_5": ("Within 5° (%)", lambda errors: 100 * (errors < 5).mean(-1)),
}
LABELS = {"euler": "Euler", "axis-angle": "Axis-Angle", "quat": "Quaternion"}
PAPER_METHODS = [
    *((name, "autograd") for name in ("euler", "axis-angle", "quat", "6d", "9d", "10d")),
    ("9d", "inf"),
    *((name, "rpmg") for name in ("quat", "6d", "9d", "10d")),
]


def hash_values(*values):
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def format_method(representation, gradient):
    name = LABELS.get(representation, representation.upper())
    if gradient == "autograd":
        return name
    short = name.replace("Quaternion", "Quat")
    return f"{short}-Inf" if gradient == "inf" else f"{gradient.upper()}-{short}"


def make_trial(**changes):
    """Return a trial's row. `level` is its median error, by default a function of cell and seed."""
    row = DEFAULTS | RUN_COLUMNS | changes
    row["tau"] = row["tau"] if row["gradient"] in ("mg", "pmg", "rpmg") else None
    row["lam"] = row["lam"] if row["gradient"] == "rpmg" else None
    row["method"] = row.get("method") or format_method(row["representation"], row["gradient"])
    identity = [*DEFAULTS, "code_version", "data_fingerprint", "search_number", "method"]
    row["cell_id"] = hash_values([row[key] for key in identity if key != "seed"])
    row["trial_id"] = hash_values(row["cell_id"], row["seed"])
    cell_noise, trial_noise = (int(row[key][:4], 16) / 2**16 for key in ("cell_id", "trial_id"))
    typical = {"autograd": 12, "inf": 7}.get(row["gradient"], 6)
    row.setdefault("level", typical * (1 + cell_noise / 2 + trial_noise / 10))
    row.setdefault("train_s", row["steps"] * (1 + cell_noise) / 200)
    return row


def make_grid(methods=PAPER_METHODS, **axes):
    """Return the product of `axes`. As in a sweep, a key that a method ignores adds no trials."""
    axes = {
        key: value if isinstance(value, list | range) else [value] for key, value in axes.items()
    }
    rows = [
        make_trial(representation=name, gradient=gradient, **dict(zip(axes, values, strict=True)))
        for (name, gradient), *values in itertools.product(methods, *axes.values())
    ]
    return list({row["trial_id"]: row for row in rows}.values())


def make_search(gradient, seeds=(0, 1, 2), trial_count=8, **settings):
    """Return a search over lr, and the final runs of its last trial, which is its best."""
    shared = {"gradient": gradient, "search_id": hash_values(gradient, settings), **settings}
    rates = [round(0.01 / (number + len(gradient)), 5) for number in range(trial_count)]
    return [
        make_trial(
            **shared,
            **{"role": "search", "search_number": number, "search_params": json.dumps({"lr": lr})},
            **{"lr": lr, "status": "pruned" if number == 2 else "done"},
            level=1 if number == 2 else 20 + len(gradient) - number - 3 * (number % 2),
        )
        for number, lr in enumerate(rates)
    ] + [make_trial(**shared, lr=rates[-1], seed=seed) for seed in seeds]


def write_trials(directory, rows, samples=21, ranked_by="median_deg"):
    """Store `rows` with random per-sample errors, whose median is each trial's `level`."""
    trials = pd.DataFrame(rows)
    levels = trials.pop("level").to_numpy(float)
    scored = np.flatnonzero(trials.status != "failed")
    names = pa.array([f"shape_{index // 10:04}/{index % 10}" for index in range(samples)])
    rng = np.random.default_rng(0)
    for name in LONG_TABLE_SCHEMAS:
        (directory / f"{name}.parquet").mkdir(parents=True)
    trials[list(METRICS)] = np.nan
    for part, indices in enumerate(np.array_split(scored, 1 + len(scored) * samples // 200_000)):
        spread = rng.lognormal(0, 0.7, (len(indices), samples))
        errors = np.minimum(levels[indices, None] * spread / np.median(spread, 1)[:, None], 180)
        errors[(trials.status.iloc[indices] == "diverged").to_numpy()] = 180
        for name, (_, reduce) in METRICS.items():
            trials.loc[indices, name] = reduce(errors)
        tables = _build_part_tables(trials.iloc[indices], errors, names)
        for name, table in tables.items():
            path = directory / f"{name}.parquet/part-{part}.parquet"
            pq.write_table(table.cast(LONG_TABLE_SCHEMAS[name]), path, compression="zstd")
    metrics = [
        {"name": name, "label": text, "higher_is_better": name.startswith("acc")}
        for name, (text, _) in METRICS.items()
    ]
    info = {"keys": list(DEFAULTS), "test_keys": ["category", "rotations"], "metrics": metrics}
    tasks = dict.fromkeys(trials.task, migrate_task_info(info | {"ranked_by": ranked_by}))
    table = pa.Table.from_pandas(trials, preserve_index=False)
    text_types = pa.null(), pa.large_string()
    fields = [f.with_type(pa.string()) if f.type in text_types else f for f in table.schema]
    fields = [f.with_type(pa.int64()) if f.name == "search_number" else f for f in fields]
    pq.write_table(
        table.cast(pa.schema(fields, build_metadata(tasks))), directory / "trials.parquet"
    )
    return directory


def _build_part_tables(trials, errors, names):
    count, samples = errors.shape
    ids = pa.array(trials.trial_id.tolist(), pa.string())
    splits = pa.array(np.where(trials.role == "final", "test", "validation").tolist(), pa.string())
    trial_indices = np.arange(count).repeat(samples)
    columns = [
        ids.take(trial_indices),
        splits.take(trial_indices),
        names.take(np.tile(range(samples), count)),
    ]
    columns += [pa.repeat("angle_deg", errors.size), errors.ravel()]
    tenths, trial_indices = np.tile(np.arange(11), count), np.arange(count).repeat(11)
    steps, remaining = trials.steps.to_numpy()[trial_indices] * tenths // 10, (1 - tenths / 10) ** 4
    curves = []
    for name in (*METRICS, "loss", "output_length"):
        final = trials[name if name in METRICS else "mean_deg"].to_numpy()[trial_indices]
        values = final + ((0 if name.startswith("acc") else 90) - final) * remaining
        split = splits.take(trial_indices) if name in METRICS else pa.repeat("train", len(steps))
        curve = [ids.take(trial_indices), steps, split, pa.repeat(name, len(trial_indices)), values]
        curves.append(pa.table(curve, LONG_TABLE_SCHEMAS["curves"].names))
    return {
        "errors": pa.table(columns, LONG_TABLE_SCHEMAS["errors"].names),
        "curves": pa.concat_tables(curves),
    }


def write_costs(directory, scale=1.0):
    """Store costs in which method m = 1, 2, ... takes m × scale × (1, 2, 3, 4, 100) ms backward."""
    rows = [
        {"scope": scope, "task": "pointcloud", "backbone": backbone, "batch_size": 20}
        | {"representation": name, "gradient": gradient, "method": format_method(name, gradient)}
        | {"repeat": repeat, "forward_ms": 2 + repeat / 10, "backward_ms": number * scale * ms}
        | {"peak_memory_mib": backbone and 900.0 + number, "device": "cpu", "threads": 1}
        | {"versions": "torch 2"}
        for scope, backbone in (("layer", None), ("step", "pointnet2-msg"))
        for number, (name, gradient) in enumerate(PAPER_METHODS[2:], 1)
        for repeat, ms in enumerate((1, 2, 3, 4, 100))
    ]
    directory.mkdir(exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows, COST_SCHEMA), directory / "costs.parquet")
    return directory


def make_study():
    """Return a grid with diverged, failed and missing trials, an ablation, searches, a long run."""
    rows = make_grid(category=["airplane", "chair", "toilet"], seed=range(5))
    rows[3] |= {"status": "diverged"}
    rows[20] |= {"status": "failed", "error": "Traceback\nBoom"}
    del rows[40], rows[55:60]
    manifold = [("9d", gradient) for gradient in ("mg", "pmg", "rpmg")]
    rows += make_grid(
        manifold, tau=["auto", "0.05", "gt"], lam=["0.001", "0.01", "0.1"], seed=range(5)
    )
    rows += [row for gradient in ("autograd", "inf", "rpmg") for row in make_search(gradient)]
    rows.append(make_trial(steps=50000, backbone="pointnet", level=3.0))
    return list({row["trial_id"]: row for row in rows}.values())
