"""Download the settings and safetensors of a model from the Hugging Face hub, unless they are on disk already."""

from functools import cache
from pathlib import Path

from odstkit.errors import OdstError, first_line
from odstkit.storage.files import read_json

SETTINGS = ["*.json", "*.txt", "*.model"]
WEIGHTS = {
    "transformers": "model*.safetensors",
    "timm": "model.safetensors",
    "open_clip": "open_clip_model.safetensors",
}


def library_of(folder: Path) -> str:
    """Name the library that loads the model in `folder`. If it serves two, transformers is preferred."""
    config, has_processor = folder / "config.json", (folder / "preprocessor_config.json").exists()
    if (folder / "open_clip_config.json").exists() and not (has_processor and config.exists()):
        return "open_clip"
    return "timm" if config.exists() and b'"pretrained_cfg"' in config.read_bytes() else "transformers"


def _is_whole(folder: Path) -> bool:
    """Whether the model's settings and all of its weights are there. The hub's client keeps a file only once whole."""
    library, index = library_of(folder), folder / "model.safetensors.index.json"
    if library != "transformers":
        return (folder / WEIGHTS[library]).exists()
    weights = read_json(index)["weight_map"].values() if index.exists() else ["model.safetensors"]
    return any(folder.glob("*processor_config.json")) and all(
        (folder / name).exists() for name in {"config.json", *weights}
    )


@cache
def download(name: str, commit: str | None) -> Path:
    """Return the model's folder, after fetching whatever is missing from it."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import GatedRepoError

    for offline in (True, False):
        try:
            folder = Path(snapshot_download(name, revision=commit, allow_patterns=SETTINGS, local_files_only=offline))
            weights = WEIGHTS[library_of(folder)]
            if not offline:
                snapshot_download(name, revision=folder.name, allow_patterns=weights)
            usable = _is_whole(folder) if offline else any(folder.glob(weights))
            if usable:
                return folder
            reason = "it has no safetensors weights"
        except GatedRepoError:
            raise OdstError(
                f"The model {name!r} is gated. Accept its terms on its page on the Hugging Face hub, and log in with "
                "`hf auth login`. Or give a folder that holds the model."
            ) from None
        except Exception as error:  # The hub client raises its own errors, and those of its HTTP library.
            reason = first_line(error)
    raise OdstError(
        f"Cannot get the model {name!r} from the Hugging Face hub ({reason}). Check the name and the connection, "
        "or give a folder that holds the model."
    )
