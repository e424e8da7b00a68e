"""Time texturing, spherical maps and renders of 128³ reconstructions, from an empty cache.

python -m tests.benchmarks.recognition_speed
"""

import os
import statistics
import tempfile
import time
from dataclasses import replace
from functools import partial

import numpy as np

from rotbench.tasks.core.devices import count_usable_cpus
from rotbench.tasks.data.parallel import map_in_threads
from rotbench.tasks.recognition.config import RecognitionConfig
from rotbench.tasks.recognition.data.collection import Sample
from rotbench.tasks.recognition.data.images import FILL_RATIO, MaskedImage, build_camera_grid
from rotbench.tasks.recognition.data.mesh_collection import generate_collection
from rotbench.tasks.recognition.reconstruction.sources import Reconstruction, build_untrained_source
from rotbench.tasks.recognition.reconstruction.surface import build_textured_surface
from rotbench.tasks.recognition.reconstruction.volume import Volume, compute_voxel_centers

VOXELS, BANDWIDTH, SIZE, VIEW_COUNT = 128, 112, 224, 8
OBJECT_COUNTS = (5, 10, 20)


def time_call(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def build_inflation_source(collection):
    config = RecognitionConfig(task="recognition", backbone="", reconstruction="inflation")
    return build_untrained_source(config.model_copy(update={"voxels": VOXELS}), collection)


def select_sample_per_class(collection):
    return [Sample(f"{class_name}/0", "008") for class_name in collection.classes]


def time_texturing(collection):
    source = build_inflation_source(collection)
    cases = {
        sample.object_id: (source.reconstruct(sample), collection.load_image(sample, 2 * VOXELS))
        for sample in select_sample_per_class(collection)
    }
    x, y, z = np.meshgrid(*[compute_voxel_centers(VOXELS)] * 3)
    ball = x**2 + y**2 + z**2 < (FILL_RATIO / 2) ** 2
    disc = ball.any(2).repeat(2, 0).repeat(2, 1)
    cases["a ball that fills the frame"] = Volume(ball), MaskedImage(disc.astype(np.uint8), disc)
    print(f"Texturing a {VOXELS}³ volume, marching cubes included; median of 3, one thread")
    for name, case in cases.items():
        seconds = statistics.median(time_call(build_textured_surface, *case) for _ in range(3))
        print(f"  {name:28} {seconds:.3f} s")


def time_per_object(collection, count, threads):
    """Time the same five meshes under new cache keys, so that only the object count varies."""
    source, samples = build_inflation_source(collection), select_sample_per_class(collection)
    reconstructions = [
        Reconstruction(
            replace(source, key=f"{threads} {count} {index}"), samples[index % len(samples)]
        )
        for index in range(count)
    ]
    steps = (
        lambda reconstruction: reconstruction.surface,
        partial(Reconstruction.load_maps, bandwidth=BANDWIDTH),
        partial(
            Reconstruction.load_renders, cameras=build_camera_grid(2, VIEW_COUNT // 2), size=SIZE
        ),
    )
    seconds = [
        time_call(list, map_in_threads(step, reconstructions, threads)) / count for step in steps
    ]
    surface, maps, renders = seconds
    print(f"  {count:7} {threads:7} {surface:9.3f} {maps:7.3f} {renders / VIEW_COUNT:9.4f}")


def main():
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ROTBENCH_CACHE"] = cache
        collection = generate_collection()
        time_texturing(collection)
        print(f"Seconds per object: maps at bandwidth {BANDWIDTH}, and one render of {SIZE} px")
        print("  objects threads   surface    maps    render")
        for count in OBJECT_COUNTS:
            time_per_object(collection, count, 1)
        if count_usable_cpus() > 1:
            time_per_object(collection, OBJECT_COUNTS[-1], count_usable_cpus())


if __name__ == "__main__":
    main()
