"""Writes tiny data sets in the published formats, without using rotbench's code."""

import io
import pickle

import lmdb
import numpy as np
import trimesh
from PIL import Image
from scipy.io import savemat
from scipy.spatial.transform import Rotation


def make_noise_image(seed, size=(40, 30), mode="RGB"):
    pixels = np.random.default_rng(seed).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    return Image.fromarray(pixels).convert(mode)


def save_image(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def write_modelnet_so3(root, categories=("chair", "night_stand"), views=4, renamed=False):
    labels = {}
    for shapes, name in (((1, 2), "train_100V"), ((3,), "test_20V")):
        (directory := root / f"{name}.Rawjpg.lmdb").mkdir(parents=True)
        keys = [f"{c}_{s:04}.v{v + 1:03}" for c in categories for s in shapes for v in range(views)]
        quaternions = Rotation.random(len(keys), len(name)).as_quat(scalar_first=True).astype("f")
        database_keys = {key: str(i) if renamed else key for i, key in enumerate(keys)}
        with lmdb.open(str(directory), map_size=2**28) as db, db.begin(write=True) as transaction:
            for index, key in enumerate(keys):
                gray_level = index % 125 + (125 if name == "test_20V" else 0)
                Image.new("L", (224, 224), gray_level).save(jpeg := io.BytesIO(), "JPEG")
                transaction.put(database_keys[key].encode(), jpeg.getvalue())
        split_labels = dict(zip(keys, quaternions, strict=True))
        labels |= split_labels
        (directory / "viewID2quat.pkl").write_bytes(pickle.dumps(split_labels, 2))
        if renamed:
            (directory / "imgId2dbId.pkl").write_bytes(pickle.dumps(database_keys, 2))
    return labels


def make_pascal_object(category="sofa", box=(5, 5, 35, 25), angles=(30, 10, 5), **overrides):
    viewpoint = dict(zip(("azimuth", "elevation", "theta"), angles, strict=True))
    flags = {"occluded": 0, "truncated": 0, "difficult": 0}
    return {"class": category, "bbox": np.array(box), "viewpoint": viewpoint} | flags | overrides


def write_pascal_photo(root, name, objects, image=None, category="sofa"):
    image = image or make_noise_image(len(name))
    save_image(image, root / f"Images/{category}_imagenet/{name}.JPEG", quality=100)
    (directory := root / f"Annotations/{category}_imagenet").mkdir(parents=True, exist_ok=True)
    fields = [(key, object) for key in objects[0]]
    array = np.array([tuple(annotation.values()) for annotation in objects], fields)
    savemat(directory / f"{name}.mat", {"record": {"filename": f"{name}.JPEG", "objects": array}})


def write_pascal3d(root, categories=("sofa",), count=10):
    (root / "Image_sets").mkdir(parents=True)
    for category in categories:
        for split, size in (("train", count), ("val", 2)):
            names = [f"{split}{index:05}" for index in range(size)]
            lines = "\n".join(reversed(names))
            (root / f"Image_sets/{category}_imagenet_{split}.txt").write_text(lines)
            for index, name in enumerate(names):
                image = make_noise_image([len(split), index], mode=("RGB", "L", "CMYK")[index % 3])
                annotation = make_pascal_object(category, angles=(30 + 20 * index, 10, 5))
                write_pascal_photo(root, name, [annotation], image, category)
        synset = {"sofa": "04256520", "bicycle": "02834778"}[category]
        for name in ("a357_e034_t-03_d002.png", "a074_e033_t005_d003.jpg"):
            save_image(
                make_noise_image(1),
                root / f"syn_images_cropped_bkg_overlaid/{synset}/m/{synset}_m_{name}",
            )


def write_cambridge(scene, count=6, size=(96, 54)):
    for sequence, split, frames in ((1, "train", count), (2, "test", 2)):
        rows = ["Visual Landmark Dataset V1", "ImageFile, Camera Position [X Y Z W P Q R]", ""]
        for index, rotation in enumerate(Rotation.random(frames, sequence)):
            name = f"seq{sequence}/frame{index:05}.png"
            save_image(make_noise_image([sequence, index], size), scene / name)
            pose = index / 4, 2.5, -1.25, *rotation.as_quat(scalar_first=True)
            rows.append(" ".join([name, *(f"{value:.6f}" for value in pose)]))
        (scene / f"dataset_{split}.txt").write_text("\n".join(rows) + "\n")


def write_places(path):
    """Write and return random weights, with the names and shapes of Caffe's GoogLeNet."""
    shapes = {
        "conv1/7x7_s2": (64, 3, 7),
        "conv2/3x3_reduce": (64, 64, 1),
        "conv2/3x3": (192, 64, 3),
    }
    blocks = """3a 192 64 96 128 16 32 32;3b 256 128 128 192 32 96 64;4a 480 192 96 208 16 48 64;
        4b 512 160 112 224 24 64 64;4c 512 128 128 256 24 64 64;4d 512 112 144 288 32 64 64;
        4e 528 256 160 320 32 128 128;5a 832 256 160 320 32 128 128;5b 832 384 192 384 48 128 128"""
    for name, *widths in map(str.split, blocks.split(";")):
        channels, conv1, reduce3, conv3, reduce5, conv5, pool = map(int, widths)
        branches = {
            "1x1": (conv1, channels, 1),
            "3x3_reduce": (reduce3, channels, 1),
            "3x3": (conv3, reduce3, 3),
            "5x5_reduce": (reduce5, channels, 1),
            "5x5": (conv5, reduce5, 5),
            "pool_proj": (pool, channels, 1),
        }
        shapes |= {f"inception_{name}/{branch}": shape for branch, shape in branches.items()}
    shapes |= {"loss1/conv": (128, 512, 1), "loss2/conv": (128, 528, 1)}
    shapes = {name: (*shape, shape[-1]) for name, shape in shapes.items()}
    shapes |= {"loss1/fc": (1024, 2048), "loss2/fc": (1024, 2048)}
    rng, weights = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        weights[f"{name}_0".encode()] = rng.standard_normal(shape, np.float32) / 50
        weights[f"{name}_1".encode()] = np.full(shape[0], 0.125, np.float32)
    path.write_bytes(pickle.dumps(weights, 4))
    return weights


def write_paper_data(root, count=4):
    """Write at least `count` training samples per paper sweep, and return the overrides."""
    for category in ("airplane", "chair", "sofa", "toilet", "bed", "bottle", "table"):
        for split, size in (("train", 1), ("train", 2), ("test", 3)):
            (directory := root / "ModelNet40" / category / split).mkdir(parents=True, exist_ok=True)
            trimesh.creation.cone(1, size).export(directory / f"{category}_{size:04}.off")
    write_modelnet_so3(root / "so3", ("chair", "sofa", "toilet", "bed"), count // 2)
    write_pascal3d(root / "pascal", ("sofa", "bicycle"), count)
    for scene in ("KingsCollege", "OldHospital", "ShopFacade", "StMarysChurch"):
        write_cambridge(root / "cambridge" / scene, count)
    write_places(root / "places.pickle")
    return {
        "shapes": [f"data={root}/ModelNet40"],
        "paper-modelnet-images": [f"data={root}/so3"],
        "paper-pascal3d": [f"data={root}/pascal"],
        "paper-relocalization": [f"data={root}/cambridge", f"weights={root}/places.pickle"],
    }
