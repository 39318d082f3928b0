"""Save embeddings in a file for other programs."""

import zipfile
from pathlib import Path

import numpy as np

from odstkit.data import Images
from odstkit.embeddings.features import Features
from odstkit.storage.files import atomic

FORMAT = 1


def write_embeddings(path: Path, images: Images, features: Features, model: str) -> None:
    """Write an .npz with the arrays `ids` and `embeddings`, a block at a time."""
    with atomic(path) as draft:
        np.savez(draft, ids=np.array(images.ids), format=np.array(FORMAT), model=np.array(model))
        with zipfile.ZipFile(draft, "a") as archive, archive.open("embeddings.npy", "w", force_zip64=True) as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (len(images), *features.shape)}
            np.lib.format.write_array_header_1_0(file, header)
            for rows in images.blocks(8192):
                file.write(features.take(rows).tobytes())
