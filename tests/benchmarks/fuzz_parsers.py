"""Fuzzes each parser under memory and time limits. It may raise nothing but InputError.

python -m tests.benchmarks.fuzz_parsers [SECONDS_PER_PARSER] [SUFFIX...]
"""

import re
import resource
import signal
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import psutil

from rotbench.layers import InputError
from rotbench.tasks.data.meshes.reading import parse_shape
from rotbench.tasks.images.readers.label_table import read_label_table
from rotbench.tasks.images.readers.pose_files import read_scene
from rotbench.tasks.motion.bvh import read_bvh

from ..tasks.data.shape_files import ENCODERS, generate_polygons
from ..tasks.motion.bvh_files import ARM_BVH

TOKENS = [
    b"-1",
    b"0",
    b"4294967295",
    b"9" * 30,
    b"9" * 5000,
    b"1e999",
    b"nan",
    b"-inf",
    b"1.5",
    b"",
    b"list",
]
TOKENS += [b"\n", b"\r", b"\0", b"\xff", b'"', b"#", b",", b";", b"/", b"\\\n", b"x", "²".encode()]
LABELS = b'Mine\nfile,split,object,qw,qx,qy,qz\n"a b",train,1,1,0,0,0\nb,test,2,0.6,0.8,0,0\n'
POSES = b"A\nImageFile, Camera Position [X Y Z W P Q R]\n\ns/a 1 2 3 1 0 0 0\nb 1 2 4 0 1 0 0\n"
POINTS = b"Scan\nid;x;y;z\n1;0,5;1;2\n2;3;1,5;2\n3;0;0;7\n4;1;1;1\n"


def mutate(content, rng):
    for _ in range(rng.integers(1, 4)):
        token_spans = [match.span() for match in re.finditer(rb"[\w.+-]+", content)] or [(0, 0)]
        start = int(rng.integers(len(content) + 1))
        spans = (
            token_spans[rng.integers(len(token_spans))],
            (start, start + rng.integers(9)),
            (start, len(content)),
        )
        start, end = spans[rng.choice(3, p=[0.5, 0.45, 0.05])]
        replacements = (
            TOKENS[rng.integers(len(TOKENS))],
            rng.bytes(end - start),
            content[start - 30 : end] * 2,
        )
        content = content[:start] + replacements[rng.choice(3, p=[0.6, 0.25, 0.15])] + content[end:]
    return content


def build_targets(directory):
    def make_file_parser(names, read):
        def parse(content):
            for name in names:
                (directory / name).write_bytes(content)
            read()

        return parse

    shape_targets = {
        suffix: (
            lambda rng, encoder=generate: encoder(generate_polygons(rng)[0], rng),
            lambda c, s=suffix: parse_shape(c, s),
        )
        for suffix, generate in ENCODERS.items()
    }
    pose_lists = "dataset_train.txt", "dataset_test.txt"
    return shape_targets | {
        ".csv": (lambda rng: POINTS, lambda content: parse_shape(content, ".csv")),
        "labels": (
            lambda rng: LABELS,
            make_file_parser(["a.csv"], lambda: read_label_table(directory / "a.csv")),
        ),
        ".bvh": (
            lambda rng: ARM_BVH.encode(),
            make_file_parser(["a"], lambda: read_bvh(directory / "a")),
        ),
        "poses": (
            lambda rng: POSES,
            make_file_parser(pose_lists, lambda: read_scene(directory, None)),
        ),
    }


def fuzz(generate, parse, seconds):
    """Return the number of inputs tried, and one input for each unexpected exception."""
    rng, count, failures, deadline = np.random.default_rng(0), 0, {}, time.process_time() + seconds
    while time.process_time() < deadline:
        valid_content = generate(rng)
        for content in (mutate(valid_content, rng) for _ in range(50)):
            count += 1
            signal.setitimer(signal.ITIMER_VIRTUAL, 3)
            try:
                parse(content)
            except InputError:
                pass
            except (Exception, KeyboardInterrupt) as error:
                failures.setdefault(re.sub(r"\d+", "N", repr(error))[:90], content)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return count, failures


if __name__ == "__main__":
    warnings.simplefilter("error")
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    limit = psutil.Process().memory_info().vms + 2**30
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    with tempfile.TemporaryDirectory() as scratch:
        for name, target in build_targets(Path(scratch)).items():
            if name in (sys.argv[2:] or [name]):
                count, failures = fuzz(*target, float(sys.argv[1]) if sys.argv[1:] else 120)
                print(f"{name}: {count:,} files, {len(failures)} distinct failures", flush=True)
                for failure, content in failures.items():
                    print(f"  {failure}: {content[:150]!r}")
