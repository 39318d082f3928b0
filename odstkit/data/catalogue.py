"""The public datasets: where their files are looked for, and where to get them."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from odstkit.errors import OdstError


class Remote(NamedTuple):
    url: str
    checksum: str
    """The hash algorithm, a colon, and the start of the digest."""
    into: str = ""
    """The folder under the data root that the file goes into."""
    unpack: bool = True
    """Whether to unpack the file, if it is an archive."""


@dataclass(frozen=True)
class Dataset:
    credit: str
    places: tuple[str, ...]
    """Glob patterns under the data root, or under the dataset's folder there. {part} stands for, say, a split."""
    remotes: tuple[Remote, ...] = ()
    """The files to download. Only files with a trusted checksum are listed."""
    advice: str = ""


TORONTO = "https://www.cs.toronto.edu/~kriz/"
OXFORD = "https://www.robots.ox.ac.uk/~vgg/data/"
MNIST = "https://ossci-datasets.s3.amazonaws.com/mnist/"
RECHT = "https://github.com/modestyachts/CIFAR-10.1/raw/master/datasets/cifar10.1_"
STANFORD = "http://ufldl.stanford.edu/housenumbers/"


DATASETS = {
    "cifar10": Dataset(
        "Krizhevsky, Nair and Hinton",
        ("cifar-10-batches-py", "cifar-10-python.tar.gz", "cifar10/**/{part}-*.parquet"),
        (Remote(TORONTO + "cifar-10-python.tar.gz", "md5:c58f30108f718f92721af3b95e74349a", unpack=False),),
    ),
    "cifar100": Dataset(
        "Krizhevsky, Nair and Hinton",
        ("cifar-100-python", "cifar-100-python.tar.gz", "cifar100/**/{part}-*.parquet"),
        (Remote(TORONTO + "cifar-100-python.tar.gz", "md5:eb9058c3a382ffc7106e4002c42a8d85", unpack=False),),
    ),
    "cifar10.1": Dataset(
        "Recht, Roelofs, Schmidt and Shankar",
        ("cifar10.1_{part}_data.npy",),
        (
            Remote(RECHT + "v6_data.npy", "sha256:2997188e5816f5bd545dc77771b6227828c28146049fcecf3fa10775474cacc6"),
            Remote(RECHT + "v6_labels.npy", "sha256:ae40beda001693674edc94d925ee8268cfe68905f8f9aff800c8dcdfcd6c9448"),
            Remote(RECHT + "v4_data.npy", "sha256:5aaedc268df8f4cffca2ac0cf9e608ae1897a8cddb630c7a850a2ea8f6558e75"),
            Remote(RECHT + "v4_labels.npy", "sha256:1f9544300ded199539b6662364ce7fe6c2e1ea9f87408f06db4b1a6184cffb18"),
        ),
    ),
    "cifar10-c": Dataset(
        "Hendrycks and Dietterich",
        ("CIFAR-10-C",),
        (Remote("https://zenodo.org/record/2535967/files/CIFAR-10-C.tar", "md5:56bf5dcef84df0e2308c6dcbcbbd8499"),),
    ),
    "cifar100-c": Dataset(
        "Hendrycks and Dietterich",
        ("CIFAR-100-C",),
        (Remote("https://zenodo.org/record/3555552/files/CIFAR-100-C.tar", "md5:11f0ed0f1191edbf9fa23466ae6021d3"),),
    ),
    "svhn": Dataset(
        "Netzer et al.",
        ("{part}_32x32.mat",),
        (
            Remote(STANFORD + "train_32x32.mat", "md5:e26dedcc434d2e4c54c9b2d4a06d8373"),
            Remote(STANFORD + "test_32x32.mat", "md5:eb5a983be6a315427106f1b164d9cef3"),
        ),
        f"The extra split is at {STANFORD}extra_32x32.mat.",
    ),
    "mnist": Dataset(
        "LeCun, Cortes and Burges",
        ("{part}-images-idx3-ubyte*", "MNIST/raw/{part}-images-idx3-ubyte*"),
        (
            Remote(MNIST + "train-images-idx3-ubyte.gz", "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873", "MNIST/raw"),
            Remote(MNIST + "train-labels-idx1-ubyte.gz", "md5:d53e105ee54ea40749a09fcbcd1e9432", "MNIST/raw"),
            Remote(MNIST + "t10k-images-idx3-ubyte.gz", "md5:9fb629c4189551a2d022fa330f9573f3", "MNIST/raw"),
            Remote(MNIST + "t10k-labels-idx1-ubyte.gz", "md5:ec29112dd5afa0611ce80d1b7f02629c", "MNIST/raw"),
        ),
    ),
    "lsun": Dataset(
        "Yu et al.",
        ("{part}_lmdb",),
        (
            Remote(
                "http://dl.yf.io/lsun/scenes/classroom_val_lmdb.zip",
                "sha256:5e0e9a375d94091dfe1fa3be87d4a92f41c03f1c0b8e376acc7e05651de512d7",
            ),
        ),
        "That is classroom_val alone. Unpack the others by hand, from http://dl.yf.io/lsun/scenes/<folder>.zip.",
    ),
    "tiny-images": Dataset(
        "Torralba, Fergus and Freeman",
        ("tiny_images.bin",),
        advice="Its authors withdrew it in 2020 for offensive content, so odstkit reads only a copy that you already "
        "have. The manifests cifar10-4k-300k, cifar10-4k-imagenet32 and cifar10-4k-cifar100 have stand-ins.",
    ),
    "tiny-images-lists": Dataset(
        "Augustin and Hein",
        ("80mn_{part}_idxs.txt", "TinyImagesExclusionIdcs/80mn_{part}_idxs.txt"),
        advice="Copy the folder TinyImagesExclusionIdcs from https://github.com/M4xim4l/InNOutRobustness.",
    ),
    "300k-random": Dataset(
        "Hendrycks, Mazeika and Dietterich",
        ("300K_random_images.npy",),
        (
            Remote(
                "https://people.eecs.berkeley.edu/~hendrycks/300K_random_images.npy",
                "md5:64ca64357de98351f28454274a112dc3",
            ),
        ),
    ),
    "imagenet32": Dataset(
        "Chrabaszcz, Loshchilov and Hutter, from ImageNet",
        ("{part}_data*", "Imagenet32_{part}*/{part}_data*"),
        advice="Get its 32x32 files with an account at https://image-net.org/download-images, and unpack them.",
    ),
    "flowers": Dataset(
        "Nilsback and Zisserman",
        ("flowers-102/setid.mat",),
        (
            Remote(OXFORD + "flowers/102/102flowers.tgz", "md5:52808999861908f626f3c1f4e79d11fa", "flowers-102"),
            Remote(OXFORD + "flowers/102/imagelabels.mat", "md5:e0620be6f572b9609742df49c70aed4d", "flowers-102"),
            Remote(OXFORD + "flowers/102/setid.mat", "md5:a5357ecc9cb78c4bef273ce3793fc85c", "flowers-102"),
        ),
    ),
    "food101": Dataset(
        "Bossard, Guillaumin and Van Gool",
        ("food-101",),
        (Remote("http://data.vision.ee.ethz.ch/cvl/food-101.tar.gz", "md5:85eeb15f3717b99a5da872d97d918f87"),),
    ),
    "aircraft": Dataset(
        "Maji et al.",
        ("fgvc-aircraft-2013b",),
        (
            Remote(
                OXFORD + "fgvc-aircraft/archives/fgvc-aircraft-2013b.tar.gz",
                "sha256:e4e323d410e29f0370c81eabdcbb0e2b813acea1de22891b70b58ff41bfc9834",
            ),
        ),
    ),
    "office31": Dataset(
        "Saenko, Kulis, Fritz and Darrell",
        ("{part}/images", "office31/{part}/images", "office31/{part}", "{part}"),
        advice="Unpack domain_adaptation_images.tar.gz, from https://people.eecs.berkeley.edu/~jhoffman/domainadapt/.",
    ),
    "visda": Dataset(
        "Peng et al.",
        ("visda/{part}",),
        advice="Unpack train.tar and validation.tar, from http://csr.bu.edu/ftp/visda17/clf/, into visda/.",
    ),
}


def find(name: str, root: Path, part: str = "*") -> list[Path]:
    """The files or folders that match the first of the dataset's patterns that matches any."""
    for place in DATASETS[name].places:
        for folder in (root, root / name):
            found = sorted(folder.glob(place.format(part=part)))
            if found:
                return found
    return []


def describe(name: str, part: str = "*") -> str:
    """A line for an error message: the dataset's files, and how to get them."""
    dataset = DATASETS[name]
    files = " or ".join(place.format(part=part).replace("**/", "") for place in dataset.places[:3])
    download = f"`odstkit download {name}` fetches it. " if dataset.remotes else ""
    return f"{name} ({files}). {download}{dataset.advice}".strip()


def not_there(root: Path, lines: list[str]) -> OdstError:
    return OdstError(
        f"Some data is not in {root}. Put it there, or name the right folder with --data or ODSTKIT_DATA.\n"
        + "\n".join(f"  {line}" for line in lines)
    )


def locate(name: str, root: Path, part: str = "*") -> list[Path]:
    found = find(name, root, part)
    if not found:
        raise not_there(root, [describe(name, part)])
    return found
