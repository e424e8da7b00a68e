"""The `data fetch` command, which downloads a data set and extracts it safely."""

import shutil
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlparse

from rich.console import Console
from rich.progress import track

from ...layers.errors import InputError
from ...layers.names import resolve_name


class Source(NamedTuple):
    credit: str
    url: str
    remedy: str = ""  # It is set if `url` cannot be downloaded, and says what to do instead.


SOURCES = {
    "modelnet40-aligned": Source(
        "ModelNet40 by Wu et al. (CVPR 2015), aligned by Sedaghat et al. (ORION)",
        "https://lmb.informatik.uni-freiburg.de/resources/datasets/ORION/modelnet40_manually_aligned.tar",
    ),
    "modelnet10-so3": Source(
        "ModelNet10-SO3 by Liao et al. (CVPR 2019)",
        "http://isis-data.science.uva.nl/shuai/datasets/ModelNet10-SO3.tar.gz",
    ),
    "pascal3d": Source(
        "PASCAL3D+ by Xiang et al. (WACV 2014), with photos from ImageNet and PASCAL VOC",
        "ftp://cs.stanford.edu/cs/cvgl/PASCAL3D+_release1.1.zip",
    ),
    "render-for-cnn": Source(
        "Render for CNN by Su et al. (ICCV 2015), made from ShapeNet",
        "https://shapenet.cs.stanford.edu/media/syn_images_cropped_bkg_overlaid.tar",
        "has been reported offline since 2023; pass a mirror as --url, or omit `synthetic`",
    ),
    "places": Source(
        "GoogLeNet trained on Places, as converted for PoseLSTM",
        "https://vision.in.tum.de/webarchive/hazirbas/poselstm-pytorch/places-googlenet.pickle",
    ),
    "cambridge": Source(
        "Cambridge Landmarks by Kendall et al. (ICCV 2015)",
        "https://www.repository.cam.ac.uk/",
        "has one archive per scene, and its project page has been reported offline. Search for "
        "the scene there, and pass its .zip as --url",
    ),
}


def find_source(name: str, url: str | None) -> tuple[str, Source]:
    """Return the canonical name of a data set and its source, with `url` as an optional mirror."""
    name = resolve_name("data set", name, SOURCES)
    source = Source(SOURCES[name].credit, url) if url else SOURCES[name]
    if source.remedy:
        raise InputError(f"{name}, at {source.url}, {source.remedy}")
    return name, source


def format_terms(source: Source) -> str:
    return (
        f"{source.credit}\nFrom {source.url}\n"
        "rotbench grants no rights to it. Its publisher's terms apply, which may limit it to "
        "research: read them on the publisher's site, and cite the work. No checksum is published."
    )


def fetch_dataset(source: Source, target: Path, console: Console) -> str:
    """Download `source`, create `target` atomically, and return the download's SHA-256."""
    import pooch

    if target.exists():
        raise InputError(f"{target} exists; remove it, or pass another --out")
    pooch.get_logger().setLevel("WARNING")
    url = source.url
    filename = Path(urlparse(url).path).name or "download"
    # The download is kept until extraction succeeds, so that a full disk does not force another.
    downloads = target.with_name(f".{target.name}-download")
    cached_name = pooch.utils.unique_file_name(url)
    try:
        download = Path(pooch.retrieve(url, None, cached_name, downloads, progressbar=True))
    except Exception as error:  # requests and ftplib raise unrelated exception types.
        raise InputError(f"cannot download {url} ({error}); pass a mirror as --url") from None
    digest = pooch.file_hash(str(download))
    with tempfile.TemporaryDirectory(dir=downloads) as staging:
        (extracted := Path(staging, "data")).mkdir()
        try:
            _extract_download(download, filename, extracted, console)
        except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
            download.unlink()
            raise InputError(f"{filename} is a corrupt or unsafe archive: {error}") from None
        roots = [p for p in extracted.iterdir() if not p.name.startswith((".", "__MACOSX"))]
        is_wrapped = len(roots) == 1 and roots[0].is_dir() and not roots[0].name.endswith(".lmdb")
        (roots[0] if is_wrapped else extracted).rename(target)
    shutil.rmtree(downloads)
    return str(digest)


def _extract_download(download: Path, filename: str, directory: Path, console: Console) -> None:
    """Detect the archive type from its content, because many URLs have no suffix."""
    with download.open("rb") as file:
        prefix = file.read(512).lstrip().lower()
    if prefix.startswith(b"pk\3\4") or filename.lower().endswith(".zip"):
        _extract_zip(download, directory, console)
        for nested in list(directory.rglob("seq-*.zip")):  # 7-Scenes nests its sequences.
            _extract_zip(nested, nested.parent, console)
            nested.unlink()
    elif tarfile.is_tarfile(download) or filename.lower().endswith((".tar", ".gz", ".tgz")):
        _extract_tar(download, directory, console)
    elif prefix.startswith((b"<!doctype html", b"<html")):
        raise tarfile.ReadError("it is a web page; pass the URL of the file itself")
    else:
        download.rename(directory / filename)


def _extract_zip(path: Path, directory: Path, console: Console) -> None:
    with zipfile.ZipFile(path) as archive:  # ZipFile sanitizes paths, and creates no links.
        _validate_free_space(sum(member.file_size for member in archive.infolist()), directory)
        archive.extractall(directory, track(archive.infolist(), "Unpacking", console=console))


def _extract_tar(path: Path, directory: Path, console: Console) -> None:
    """Write only regular files inside `directory`. Python 3.11.2 lacks the filter for this."""
    with tarfile.open(path) as archive:
        members = [member for member in archive if not member.isdir()]
        _validate_free_space(sum(member.size for member in members), directory)
        for member in track(members, "Unpacking", console=console):
            destination = (directory / member.name).resolve()
            try:
                content = archive.extractfile(member)  # A link yields the content of its target.
            except (KeyError, RecursionError):
                content = None
            if content is None or not destination.is_relative_to(directory.resolve()):
                raise tarfile.ExtractError(f"{member.name} is not a file inside the archive")
            destination.parent.mkdir(parents=True, exist_ok=True)
            with destination.open("wb") as file:
                shutil.copyfileobj(content, file)


def _validate_free_space(required_bytes: int, directory: Path) -> None:
    if required_bytes > (free_bytes := shutil.disk_usage(directory).free):
        raise InputError(
            f"extraction needs {required_bytes / 2**30:.1f} GiB, but {free_bytes / 2**30:.1f} GiB "
            "are free; free some space and run the command again, which reuses the download"
        )
