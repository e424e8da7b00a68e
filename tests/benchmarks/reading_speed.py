"""Times `read_shape` on 10,000 small meshes and on one of a million faces, in each format.

python -m tests.benchmarks.reading_speed [PYTHON OF ANOTHER VERSION OF ROTBENCH]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import trimesh

TIMING_SCRIPT = """
import pathlib, sys, time
from rotbench.tasks import read_shape
for line in sys.stdin:
    path, count = pathlib.Path(line.split()[0]), int(line.split()[1])
    start = time.process_time()
    for _ in range(count):
        read_shape(path)
    print(time.process_time() - start, flush=True)
"""
FORMATS = {"off": {}, "obj": {}, "ply": {}, "text.ply": {"encoding": "ascii"}, "stl": {}}


def start_timer(python):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": "/"}
    process = subprocess.Popen([python, "-c", TIMING_SCRIPT], **options)

    def measure_seconds(path, count):
        print(path, count, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return measure_seconds


if __name__ == "__main__":
    timers = [start_timer(python) for python in (sys.executable, *sys.argv[1:])]
    meshes = {10_000: trimesh.creation.icosphere(1), 1: trimesh.creation.torus(2, 1, 1000, 500)}
    with tempfile.TemporaryDirectory() as directory:
        for suffix, options in FORMATS.items():
            for count, mesh in meshes.items():
                mesh.export(path := Path(directory, f"mesh.{suffix}"), **options)
                for measure_seconds in timers if count > 1 else ():
                    measure_seconds(path, 1)
                times = " ".join(
                    f"{measure_seconds(path, count):6.2f} s" for measure_seconds in timers
                )
                print(f"{suffix:9} {count:6} × {len(mesh.faces):9,} faces: {times}", flush=True)
