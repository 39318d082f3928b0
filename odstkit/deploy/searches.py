"""Handing on a search: its classifier for new images, and its export."""

import io
import json
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from torch import Tensor, nn

from odstkit.curate.search import Search
from odstkit.curate.standing import Standing
from odstkit.data import Images
from odstkit.deploy import contents
from odstkit.deploy.acceptance import ROUNDING, Accept, interpolate
from odstkit.deploy.classifier import other_embeddings
from odstkit.deploy.export import Result, Writer, write
from odstkit.deploy.export_folder import EMBEDDINGS, MODEL, ONNX, REPORT, SCORES
from odstkit.deploy.onnx_file import check_onnx_packages, lacking_for_onnx, write_onnx
from odstkit.deploy.standalone import batch_program, encoder_of, inputs_of
from odstkit.embeddings.given import GivenEmbeddings
from odstkit.embeddings.saved import write_embeddings
from odstkit.errors import some, unknown
from odstkit.files import write_csv, write_text
from odstkit.progress import say
from odstkit.remedies import command
from odstkit.runs.folder import versions

CHECKED, TOLERANCE = 6, 0.1
"""The standalone model decodes and resizes by itself and computes in float32, so it strays a little."""


class SearchHeads(nn.Module):
    """Embeddings to each class's log-odds, and whether the likeliest class accepts the image."""

    def __init__(self, standing: Standing, accept: Accept) -> None:
        super().__init__()
        if accept not in get_args(Accept):
            raise unknown("way to accept", accept, get_args(Accept))

        def buffer(values: Any) -> nn.Buffer:
            return nn.Buffer(torch.tensor(np.array(values), dtype=torch.float32))

        hunts = standing.hunts
        self.centre = buffer(standing.pool.centre)
        self.weight, self.bias = (buffer([getattr(hunt.head, name) for hunt in hunts]) for name in ("weight", "bias"))
        self.knots, self.levels = (buffer([hunt.curve[axis] for hunt in hunts]) for axis in (0, 1))
        self.thresholds = buffer([hunt.accepts_from if accept == "selection" else hunt.recalls_from for hunt in hunts])
        if empty := [name for name, cut in zip(standing.classes, self.thresholds, strict=True) if cut == np.inf]:
            say(
                f"No new image is accepted as {some(empty)}, since the answers do not yet show a score that is safe. "
                "Give more answers, or ask for a lower purity. `--accept recall` is far more lenient."
            )

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        scores = nn.functional.normalize(vectors - self.centre) @ self.weight.T + self.bias
        log_odds = interpolate(scores, self.knots, self.levels)
        passes = scores >= self.thresholds - ROUNDING
        return log_odds, passes.gather(1, log_odds.argmax(dim=1, keepdim=True))[:, 0]


class SearchBatches(nn.Module):
    """Upright uint8 RGB images (N, 3, H, W), of any size, to each class's probability and whether they are accepted."""

    def __init__(self, search: Search, heads: SearchHeads) -> None:
        super().__init__()
        self.encode, self.heads = (
            encoder_of(search.materials.framing, search.materials.embedder.backbone, search.settings.image_size),
            heads,
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        log_odds, accepted = self.heads(self.encode(images))
        return log_odds.sigmoid(), accepted


class SearchClassifier:
    def __init__(self, search: Search, accept: Accept, embeddings: str | Path | None = None) -> None:
        """`embeddings` is a file for the new images, where the search is on such a file."""
        standing, self.embedder = search.standing, search.materials.embedder
        self.classes, self.framing, self.heads = (
            standing.classes,
            search.materials.framing,
            SearchHeads(standing, accept),
        )
        if embeddings:
            self.embedder = GivenEmbeddings(other_embeddings(self.embedder.backbone, embeddings))

    def predict(self, images: Images) -> pd.DataFrame:
        features = self.embedder.embed(images)
        parts = [self.heads(torch.from_numpy(features.take(rows))) for rows in images.blocks(1024)]
        log_odds, accepted = (torch.cat(each).numpy() for each in zip(*parts, strict=True))
        labels, score = np.array(self.classes, object)[log_odds.argmax(axis=1)], log_odds.max(axis=1)
        columns = {"id": images.ids, "label": labels, "confidence": expit(score), "accepted": accepted, "score": score}
        return pd.DataFrame(columns)


class Models:
    """The standalone models. Each is compared with the search on the images of which that is least sure."""

    def __init__(self, search: Search, standing: Standing, accept: Accept) -> None:
        self.search, self.pool, self.heads = search, standing.pool, SearchHeads(standing, accept)
        self.rows, self.differences = standing.least_sure(CHECKED), dict[str, float]()
        self.samples = inputs_of(self.pool.images, self.rows, search.materials.embedder.backbone)

    @cached_property
    def program(self) -> torch.export.ExportedProgram:
        return batch_program(SearchBatches(self.search, self.heads), self.samples[0])

    def write_torch(self, path: Path) -> None:
        module, ours = self.program.module(), self.heads(torch.from_numpy(self.pool.features.take(self.rows)))[0]
        theirs = torch.cat([module(sample[None])[0] for sample in self.samples])
        self.differences[MODEL] = difference = float((theirs - ours.sigmoid()).abs().max())
        if not difference <= TOLERANCE:
            say(f"Warning: near the cut, the probabilities of {MODEL} differ from the search's by {difference:.2f}.")
        torch.export.save(self.program, file := io.BytesIO())
        path.write_bytes(file.getvalue())

    def write_onnx(self, path: Path) -> None:
        self.differences[ONNX] = write_onnx(self.program, self.samples, path)


def _examples(search: Search, standing: Standing, exported: Images) -> Images:
    """The search's examples with their classes, apart from those that are `exported` from the pool already."""
    present = set(exported.hashes_at(np.arange(len(exported))).tolist())
    named = {content: name for content, name in standing.leads.examples.items() if content not in present}
    images = search.materials.examples.images(list(named)) if named else exported.subset(np.arange(0))
    labels = np.array([standing.classes.index(name) for name in named.values()], np.int32)
    return replace(images, labels=labels, classes=standing.classes)


def export_search(
    search: Search, out: Path, accept: Accept, report: str, embeddings: bool, onnx: bool | None, training_set: bool
) -> None:
    """`report` is the page to put beside the images. If `onnx` is None, that is written if it is installed."""
    standing = search.complete_standing()
    if onnx:
        check_onnx_packages()
    elif onnx is None and (lacking := lacking_for_onnx()):
        say(f"There will be no {ONNX}. {lacking}")
        onnx = False
    models, pool, scores, audit = Models(search, standing, accept), standing.pool, standing.table(), search.audited()
    files: dict[str, Writer] = {
        SCORES: lambda path: write_csv(path, list(scores), scores.itertuples(index=False)),
        REPORT: lambda path: write_text(path, report),
        MODEL: models.write_torch,
    }
    if onnx is not False:
        files[ONNX] = models.write_onnx
    if embeddings:
        files[EMBEDDINGS] = lambda path: write_embeddings(path, pool.images, pool.features, search.settings.model)
    cuts = zip(standing.hunts, models.heads.thresholds.tolist(), strict=True)
    confidence = [float(expit(hunt.log_odds(cut))) if cut < np.inf else 1.0 for hunt, cut in cuts]
    facts = {
        "classes": standing.classes,
        "method": "search",
        "settings": asdict(search.settings),
        "accept": accept,
        "accepts_from_confidence": min(confidence),
        "accepts_from_confidence_by_class": confidence,
        "progress": json.loads(standing.progress().reset_index().to_json(orient="records")),
        "audit": audit and {"summary": str(audit), "table": audit.records()},
        "largest_differences": models.differences,
        "versions": versions(),
    }
    needs, if_moved = [search.path, *search.folder.sources()], command("find", "POOL", out=search.path)
    held = contents.selected(pool.images, standing.curated, standing.curated.confidence)
    if training_set:
        held = contents.together([held, contents.rejected(pool.images, standing.feedback)])
        held = contents.training_set(held, {"labelled": _examples(search, standing, held.images)})
    write(Result("search", pool.images, standing.classes, held, needs, if_moved, files, facts), out)
