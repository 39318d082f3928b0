"""What software keeps beside the photos: bins, snapshots, previews, masks, and placeholders for files in the cloud."""

import re
from collections.abc import Sequence
from dataclasses import replace

from odstkit.data.containers import Listing, Skipped
from odstkit.data.shard import as_text
from odstkit.data.video import is_video

CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}
FOLDERS = {
    "a drive's bin": r"#recycle|@recycle|@sharebin|recycler|network trash folder|lost\+found",
    "a drive's snapshots": r"[#~]snapshot|@recently-snapshot|@gmt-[-.\d]+|system volume information",
    "a photo program's previews": (
        r"[^/]+\.lrdata|captureone/cache|[^/]+\.cocatalog/cache|@__thumb|thmbnl"
        r"|[^/]+\.(photoslibrary|photolibrary|aplibrary)/(?!(originals|masters|scopes)/)[^/]+"
        r"|[^/]+\.photoslibrary/scopes/[^/]+/(?!originals/)[^/]+"
    ),
}
FOLDER_PATTERNS = {reason: re.compile(rf"(?:^|/)(?:{names})/", re.IGNORECASE) for reason, names in FOLDERS.items()}
PLACEHOLDERS = (".icloud", ".nextcloud", ".owncloud", ".cloud", ".cloudf", ".rsls")
IN_THE_CLOUD = "it is only in the cloud: download it in the program that syncs this folder"

PHOTO_FOLDERS = {"images", "image", "imgs", "img", "jpegimages", "photos", "originals"}
MASKS = "masks?|segs?|segmentations?|segmentationclass|segmentationobject|trimaps|annotations|labels|gt|ground_?truth"
PREVIEWS = "thumbs?|thumbnails?|previews?"
DERIVED_FOLDER = re.compile(f"{MASKS}|{PREVIEWS}")
DERIVED_STEM = re.compile(rf"(.+)[-_.](?:{MASKS}|{PREVIEWS})")
HINTS = ("mask", "seg", "trimap", "annotation", "label", "gt", "truth", "thumb", "preview")
"""Words of which every mask's or preview's name has one. Looking for them first keeps a huge listing quick."""


def is_clutter(name: str) -> bool:
    """Whether the name is one that an operating system or Jupyter leaves behind, and so is silently ignored."""
    hidden = name.startswith(".") and name not in (".", "..") and not name.endswith(PLACEHOLDERS)
    return hidden or name.lower() in CLUTTER


def software_folder(path: str) -> Skipped | None:
    """The bin, snapshot or folder of previews that `path` lies in. A folder's own path ends with a slash."""
    for reason, pattern in FOLDER_PATTERNS.items():
        found = pattern.search(path)
        if found:
            return Skipped(as_text(path[: found.end()]), reason)
    return None


def without_derived(listing: Listing) -> Listing:
    """Pass over each mask and preview that lies beside its photo, and any folder that holds nothing else."""
    derived = _derived([entry.name for entry in listing.entries if not is_video(entry.name)])
    if not derived:
        return listing
    entries = [entry for entry in listing.entries if entry.name not in derived]
    skipped = [Skipped(as_text(name), f"a mask or a preview of {as_text(photo)}") for name, photo in derived.items()]
    folders = [name for name in listing.folders if not any(map(DERIVED_FOLDER.fullmatch, name.lower().split("/")))]
    return replace(listing, entries=entries, skipped=listing.skipped + skipped, folders=folders)


def _derived(names: Sequence[str]) -> dict[str, str]:
    """The photo of each mask and preview. Their paths are equal but for words such as `images` and `mask`."""
    text = "\n".join(names).lower()
    hints = [hint for hint in HINTS if hint in text]
    candidates = {name: _photo_key(name) for hint in hints for name in names if hint in name.lower()}
    marked = {name: key for name, (key, is_marked) in candidates.items() if is_marked}
    if not marked:
        return {}
    stems = {key[-1] for key in marked.values()}
    others = (name for name in names if name not in marked and _stem(name) in stems)
    photos = {_photo_key(name)[0]: name for name in others}
    pairs = ((name, photos[key]) for name, key in marked.items() if key in photos)
    return {name: photo for name, photo in pairs if not _may_show_a_mask(name, photo)}


def _stem(name: str) -> str:
    return name[name.rfind("/") + 1 : name.rfind(".")].lower()


def _photo_key(name: str) -> tuple[tuple[str, ...], bool]:
    """The path without its ending and words such as `images` or `mask`, and whether it marks a mask or a preview."""
    folders, stem = name.lower().split("/")[:-1], _stem(name)
    own = [folder for folder in folders if not DERIVED_FOLDER.fullmatch(folder)]
    suffixed = DERIVED_STEM.fullmatch(stem)
    key = (*(folder for folder in own if folder not in PHOTO_FOLDERS), suffixed[1] if suffixed else stem)
    return key, bool(suffixed) or own != folders


def _may_show_a_mask(name: str, photo: str) -> bool:
    """Whether it is likelier a photo, as `ann_mask.jpg` of Ann in a mask is, since real masks are saved losslessly."""
    if not name.lower().endswith((".jpg", ".jpeg", ".heic")) or re.search(PREVIEWS, name.lower()):
        return False
    return PHOTO_FOLDERS.isdisjoint(set(photo.lower().split("/")) - set(name.lower().split("/")))
