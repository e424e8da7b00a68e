"""Trains each regression task's paper sweep for two steps at full size, on tiny native files.

python -m tests.benchmarks.paper_steps
"""

import tempfile
from pathlib import Path

from rotbench.sweeps import built_in_sweeps, read_sweep

from ..harness.support import read_trials, run_subprocess
from ..tasks.images.native_files import write_paper_data


def train_last_trial(sweep, overrides, output_directory):
    *_, settings = read_sweep(sweep, [*overrides, "steps=2"]).iterate_combinations()
    assignments = [f"{key}={value}" for key, value in settings.items()]
    run_subprocess("train", *assignments, "--out", output_directory)
    (row,) = read_trials(output_directory).itertuples()
    print(
        f"{sweep}: {row.method} on {row.backbone}, batch {row.batch_size}: {row.status} "
        f"after {row.steps_run} steps, peak {row.peak_memory_mib:.0f} MiB",
        flush=True,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        data = write_paper_data(Path(directory), 76)
        for name in built_in_sweeps():
            if name.startswith("paper") and "recognition" not in name:
                train_last_trial(name, data.get(name, data["shapes"]), f"{directory}/{name}")
