"""The ODST paper's figures of near-duplicates. Each takes two sources, as `odstkit.duplicates` does."""

from typing import Any

import numpy as np

from odstkit.data import Framing
from odstkit.data.duplicates import BORDERLINE, DISTINCT, DUPLICATE, SURE, UNDECIDED, close_pairs
from odstkit.data.originals import tiles
from odstkit.data.readers import read_source
from odstkit.figures.sheets import Tile, contact_sheet
from odstkit.figures.style import BLUE, GREY, HATCHED, Figure, log_scale, panels_of, styled


@styled
def duplicate_distances(path: Any, against: Any) -> Figure:
    """Figure 4: the distances to the nearest neighbour, for pairs closer than 2000/255."""
    edges, counts = np.linspace(0, BORDERLINE, 41), np.zeros((2, 40))
    for pairs in close_pairs(read_source(path, Framing(32)), read_source(against, Framing(32))):
        counts += [np.histogram(part, edges)[0] for part in (pairs.distance, pairs.distance[pairs.verdict != DISTINCT])]
    figure, [axes] = panels_of(1, 5.2, 3)
    axes.stairs(counts[0], edges, fill=True, color=BLUE, label="all close pairs")
    axes.stairs(counts[1], edges, fill=True, label="duplicate or undecided", **HATCHED)
    axes.axvline(SURE, color=GREY, linestyle="--", label="sure by distance alone")
    axes.set(xlabel="L2 distance to the nearest neighbour", ylabel="Images", ylim=(0.7, max(10, 2 * counts.max())))
    log_scale(axes)
    axes.legend(loc="upper left", frameon=True, framealpha=1, edgecolor="white")
    return figure


def duplicate_pairs(path: Any, against: Any, columns: int = 16) -> Figure:
    """Figure 5: random pairs of each kind, each image above its nearest neighbour and their distance."""
    images, others = read_source(path, Framing(32)), read_source(against, Framing(32))
    kinds = ["duplicate, by L2", "duplicate, by LPIPS", "undecided", "close, but distinct"]
    found: dict[str, list[tuple[float, int, int, float]]] = {kind: [] for kind in kinds}
    random = np.random.default_rng(0)
    for pairs in close_pairs(images, others):
        verdict, sure = pairs.verdict, pairs.distance < SURE
        masks = (sure, (verdict == DUPLICATE) & ~sure, verdict == UNDECIDED, verdict == DISTINCT)
        for kind, mask in zip(kinds, masks, strict=True):
            new = zip(random.random(mask.sum()), pairs.row[mask], pairs.match[mask], pairs.distance[mask], strict=True)
            found[kind] = sorted([*found[kind], *new])[:columns]
    panel, names = [], []
    for kind, sample in found.items():
        if sample:
            _, rows, matches, distances = map(np.array, zip(*sorted(sample, key=lambda pair: pair[3]), strict=True))
            panel.append(list(map(Tile, tiles(images, rows))))
            panel.append(list(map(Tile, tiles(others, matches), (f"{distance:.2f}" for distance in distances))))
            names += [kind, ""]
    return contact_sheet([panel], (), names, "Close pairs: each image above its nearest neighbour and their distance")
