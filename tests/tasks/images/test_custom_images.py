"""The `images` task: label tables, batching and image decoding."""

import itertools
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rotbench.tasks.data.image_decoding import convert_to_image, read_image, remove_transparency
from rotbench.tasks.images import samples
from rotbench.tasks.images.readers.label_table import read_label_table

from ...harness.support import make_task
from .native_files import make_noise_image, save_image

X_TO_Y = [[0, -1, 0], [1, 0, 0], [0, 0, 1]]
CYCLE = [[0, 0, 1], [1, 0, 0], [0, 1, 0]]
THREE_LABELS = """file,split,qw,qx,qy,qz
0.png,train,1,0,0,0
1.png,train,0,1,0,0
2.png,test,1,0,0,0"""


def write_and_read_table(directory, text):
    (path := directory / "labels.csv").write_text(text, newline="")
    return read_label_table(path)


def format_euler_columns(frame, order, unit):
    return ",".join(f"{frame}_{order}_{index}_{unit}" for index in "123")


@pytest.mark.parametrize(
    ("columns", "values", "expected"),
    [
        ("qw,qx,qy,qz", "0.7071,0,0,0.7071", X_TO_Y),
        ("qx,qy,qz,qw", "0,0,0.7071,0.7071", X_TO_Y),
        ("r11,r12,r13,r21,r22,r23,r31,r32,r33", "0,-1,0,1,0,0,0,0,1", X_TO_Y),
        ("r00,r10,r20,r01,r11,r21,r02,r12,r22", "0,1,0,-1,0,0,0,0,1", X_TO_Y),
        ("rotvec_x,rotvec_y,rotvec_z", "0,0,1.5708", X_TO_Y),
        (format_euler_columns("intrinsic", "zxy", "deg"), "90,90,0", CYCLE),
        (format_euler_columns("extrinsic", "xzy", "rad"), "1.5708,1.5708,0", CYCLE),
    ],
)
def test_column_names_determine_the_rotation_format(tmp_path, columns, values, expected):
    (entry,) = write_and_read_table(
        tmp_path, f"file,split,{columns}\na.png,train,{values}"
    ).entries["train"]
    assert entry.rotation == pytest.approx(np.array(expected), abs=1e-4)


@pytest.mark.parametrize(
    "columns",
    [
        "q0,q1,q2,q3",
        "roll,pitch,yaw",
        "rx,ry,rz",
        "qw,qx,qy,qz,rotvec_x,rotvec_y,rotvec_z",
        "qw,qx,qy,qz,qz",
    ],
)
def test_ambiguous_rotation_format_is_rejected(tmp_path, columns):
    with pytest.raises(ValueError, match=r"convention|keep one|remove one"):
        write_and_read_table(tmp_path, f"file,{columns}\n")


@given(
    st.sampled_from([",", ";", "\t", ", ", "|"]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from(["", "\ufeff", "My labels\n", "# made by me, today\n\n"]),
    st.booleans(),
)
def test_common_csv_dialects_are_parsed(
    tmp_path_factory, separator, newline, title, has_decimal_comma
):
    rows = [
        ["File", "SPLIT", "qw", "qx", "qy", "qz"],
        ['"a, b.png"', "Test", "0.6", "0", "0", "0.8"],
    ]
    if has_decimal_comma and "," not in separator:
        rows[1][2:] = [value.replace(".", ",") for value in rows[1][2:]]
    listing = write_and_read_table(
        tmp_path_factory.getbasetemp(), title + newline.join(map(separator.join, rows))
    )
    (entry,) = listing.entries["test"]
    assert entry.name == "a, b.png" and entry.rotation[:2, 0] == pytest.approx([-0.28, 0.96])


def test_invalid_labels_are_reported_by_line(tmp_path):
    rows = (
        "a,train,0,0,1",
        "b,train,0,0,90",
        "c,train,0,,1",
        "a,test,0,0,1",
        "d,tset,0,0,1",
        "e,test,0,0,1,5",
    )
    listing = write_and_read_table(
        tmp_path, "\n".join(["file,split,rotvec_x,rotvec_y,rotvec_z", *rows])
    )
    causes = "degrees", "finite", "also on line 2", "Did you mean 'test'", "6 fields"
    for line, (problem, cause) in enumerate(zip(listing.problems, causes, strict=True), 3):
        assert f"line {line}:" in problem and cause in problem


def test_default_split_keeps_objects_together(tmp_path):
    rows = [f"{i}.png,1,0,0,0,{i % 7}" for i in range(21)]
    listing = write_and_read_table(tmp_path, "\n".join(["file,qw,qx,qy,qz,object", *rows]))
    train, test = ({entry.group for entry in listing.entries[split]} for split in ("train", "test"))
    assert (len(train), len(test), len(train | test)) == (6, 1, 7) and not listing.caveats
    assert write_and_read_table(tmp_path, "\n".join(["file,qw,qx,qy,qz,note", *rows])).caveats


def test_epoch_has_each_image_once_and_no_single_sample_batch(tmp_path):
    rows = [f"{i}.png,{'train' if i else 'test'},1,0,0,0" for i in range(10)]
    write_and_read_table(tmp_path, "\n".join(["file,split,qw,qx,qy,qz", *rows]))
    for index in range(10):
        save_image(Image.new("L", (20, 20), index), tmp_path / f"{index}.png")
    task = make_task(task="images", data=str(tmp_path), batch_size=4, epochs=3, narrow="allow")
    gray_levels = [
        (255 * x[:, 0, 0, 0]).round().tolist()
        for x, _ in itertools.islice(task.batches(None, 0), 4)
    ]
    assert (
        sorted(gray_levels[0] + gray_levels[1])
        == sorted(gray_levels[2] + gray_levels[3])
        == list(range(1, 10))
    )
    assert gray_levels[0] != gray_levels[2] and task.stages(task.build_model())[0].steps == 6

    (exif := Image.Exif())[0x0112] = 6
    save_image(make_noise_image(0), tmp_path / "3.png", exif=exif)
    with pytest.raises(ValueError, match=r"line 5: .*3.png: an EXIF tag"):
        make_task(task="images", data=str(tmp_path), size=20)


def test_16_bit_and_transparent_pixels_are_converted():
    image = Image.fromarray(np.full((2, 2), 32768, np.uint16))
    assert convert_to_image(image).getpixel((0, 0)) == 128
    assert remove_transparency(Image.new("RGBA", (2, 2))).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(("column", "test_label"), [("subset", "test"), ("Usage", "Testing")])
def test_split_column_is_detected_by_its_values(tmp_path, column, test_label):
    rows = ["a,train,1,0,0,0", f"b,{test_label},1,0,0,0", f"c,{test_label},1,0,0,0"]
    listing = write_and_read_table(tmp_path, "\n".join([f"file,{column},qw,qx,qy,qz", *rows]))
    assert [entry.name for entry in listing.entries["test"]] == ["b", "c"]


def test_ambiguous_split_column_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="is_train may say which samples to test"):
        write_and_read_table(tmp_path, "file,is_train,qw,qx,qy,qz\na,1,1,0,0,0")


def write_16_bit_png(path, pixels):
    """Write a 16-bit PNG, which Pillow cannot do for color images."""

    def encode_chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    height, width, channels = pixels.shape
    header = struct.pack(">4sIIBB3x", b"IHDR", width, height, 16, [0, 4, 2, 6][channels - 1])
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    chunks = header, b"IDAT" + zlib.compress(rows), b"IEND"
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(encode_chunk, chunks)))


@pytest.mark.parametrize(
    ("bits", "channels"), [(8, 1), (10, 3), (12, 1), (12, 2), (14, 4), (16, 3)]
)
def test_high_bit_depth_images_share_one_scale(tmp_path, bits, channels):
    gray_levels = [250, 120, 30]
    write_and_read_table(tmp_path, THREE_LABELS)
    for index, gray_level in enumerate(gray_levels):
        pixels = np.full((16, 16, channels), gray_level << (bits - 8))
        pixels[..., 1 if channels == 2 else 3 :] = 65535
        write_16_bit_png(tmp_path / f"{index}.png", pixels)
    task = make_task(task="images", data=str(tmp_path), size=16)
    assert [
        image.mean() for samples in task.samples for image in samples.read_images()
    ] == gray_levels
    assert float(255 * task.read_input(tmp_path / "2.png").mean()) == pytest.approx(30)


def test_transient_read_error_is_not_cached(tmp_path, monkeypatch):
    write_and_read_table(tmp_path, THREE_LABELS)
    for index in range(3):
        save_image(make_noise_image(900 + index), tmp_path / f"{index}.png")
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="is missing"):
        patch.setattr(
            samples, "read_image", lambda path, *args: read_image(path.with_name("x"), *args)
        )
        make_task(task="images", data=str(tmp_path), size=16, broken="drop")
    assert len(make_task(task="images", data=str(tmp_path), size=16).samples.train) == 2


@pytest.mark.parametrize(
    ("model", "size", "default_size"), [("halonet26t", 224, 256), ("inception_v3", 32, 299)]
)
def test_unsupported_size_is_rejected_before_training(model, size, default_size):
    with pytest.raises(
        ValueError, match=f"size: .* {size} pixels .* default size is {default_size}"
    ):
        make_task(task="images", backbone=f"timm/{model}", size=size)
