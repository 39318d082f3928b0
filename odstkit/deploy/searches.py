"""Handing on a search: its classifier for new images, and its export."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from torch import Tensor, nn

from odstkit.curate.search import Search
from odstkit.curate.state import SearchState
from odstkit.data import Images
from odstkit.deploy import contents
from odstkit.deploy.acceptance import ROUNDING, Accept, interpolate
from odstkit.deploy.classifier import other_embeddings
from odstkit.deploy.export import Result, Writer, write
from odstkit.deploy.export_folder import EMBEDDINGS, MODEL, ONNX, REPORT, SCORES
from odstkit.deploy.export_place import Owner
from odstkit.deploy.model_files import CHECKED, ModelFiles, readable
from odstkit.deploy.onnx_file import check_onnx_packages, lacking_for_onnx
from odstkit.deploy.standalone import batch_program, encoder_of, inputs_of
from odstkit.embeddings.given import GivenEmbeddings
from odstkit.embeddings.saved import write_embeddings
from odstkit.errors import some, unknown
from odstkit.progress import say
from odstkit.remedies import command
from odstkit.runs.folder import versions
from odstkit.storage.files import write_csv, write_text


class SearchHeads(nn.Module):
    """Embeddings to each class's log-odds, and whether the likeliest class accepts the image."""

    def __init__(self, state: SearchState, accept: Accept) -> None:
        super().__init__()
        if accept not in get_args(Accept):
            raise unknown("way to accept", accept, get_args(Accept))

        def buffer(values: Any) -> nn.Buffer:
            return nn.Buffer(torch.tensor(np.array(values), dtype=torch.float32))

        class_models = state.class_models
        self.centre = buffer(state.pool.centre)
        self.weight, self.bias = (
            buffer([getattr(model.head, name) for model in class_models]) for name in ("weight", "bias")
        )
        self.knots, self.levels = (buffer([model.curve[axis] for model in class_models]) for axis in (0, 1))
        self.thresholds = buffer(
            [model.accepts_from if accept == "selection" else model.recalls_from for model in class_models]
        )
        if empty := [name for name, cut in zip(state.classes, self.thresholds, strict=True) if cut == np.inf]:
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
            encoder_of(search.inputs.framing, search.inputs.embedder.backbone, search.settings.image_size),
            heads,
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        log_odds, accepted = self.heads(self.encode(images))
        return log_odds.sigmoid(), accepted


class SearchClassifier:
    def __init__(self, search: Search, accept: Accept, embeddings: str | Path | None = None) -> None:
        """`embeddings` is a file for the new images, where the search is on such a file."""
        state, self.embedder = search.state, search.inputs.embedder
        self.classes, self.framing, self.heads = (
            state.classes,
            search.inputs.framing,
            SearchHeads(state, accept),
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


def _model_files(search: Search, state: SearchState, heads: SearchHeads) -> ModelFiles:
    """They are compared with the search on the images of which that is least sure."""
    embedder = search.inputs.embedder
    images = readable([state.pool.images.subset(state.least_sure(4 * CHECKED))])
    rows = np.arange(len(images))
    return ModelFiles(
        samples=lambda: inputs_of(images, rows, embedder.backbone),
        wanted=lambda: heads(torch.from_numpy(embedder.embed(images).take(rows)))[0].sigmoid(),
        batches=lambda sample: batch_program(SearchBatches(search, heads), sample),
    )


def _examples(search: Search, state: SearchState, exported: Images) -> Images:
    """The search's examples with their classes, apart from those that are `exported` from the pool already."""
    present = set(exported.hashes_at(np.arange(len(exported))).tolist())
    named = {content: name for content, name in state.seeds.examples.items() if content not in present}
    images = search.inputs.examples.images(list(named)) if named else exported.subset(np.arange(0))
    labels = np.array([state.classes.index(name) for name in named.values()], np.int32)
    return replace(images, labels=labels, classes=state.classes)


def export_search(
    search: Search,
    out: Path | None,
    accept: Accept,
    report: str,
    *,
    scores: bool,
    embeddings: bool,
    onnx: bool | None,
    training_set: bool,
) -> Path:
    """`report` is the page to put beside the images. If `onnx` is None, that is written if it is installed."""
    state = search.complete_state()
    if onnx:
        check_onnx_packages()
    elif onnx is None and (lacking := lacking_for_onnx()):
        say(f"There will be no {ONNX}. {lacking}")
        onnx = False
    pool, heads = state.pool, SearchHeads(state, accept)
    models = _model_files(search, state, heads)
    files: dict[str, Writer] = {REPORT: lambda path: write_text(path, report), MODEL: models.write_torch}
    if onnx is not False:
        files[ONNX] = models.write_onnx
    if scores:
        table = state.table()
        files[SCORES] = lambda path: write_csv(path, list(table), table.itertuples(index=False))
    if embeddings:
        model = search.settings.without_paths().model
        files[EMBEDDINGS] = lambda path: write_embeddings(path, pool.images, pool.features, model)
    held = contents.selected(pool.images, state.curated, state.curated.confidence)
    examples = _examples(search, state, held.images)
    if training_set:
        held = contents.together([held, contents.rejected(pool.images, state.feedback)])
        held = contents.training_set(held, {"labelled": examples})
    result = Result(
        owner=Owner("search", search.path, (search.name,), state.classes, search.labels),
        contents=held,
        training_set=training_set,
        sets=[pool.images, examples],
        sources=search.folder.sources(),
        if_moved=command("find", "POOL", out=search.path),
        files=files,
        facts=_facts(search, state, heads, accept) | {"largest_differences": models.differences},
        tokens=search.record.classes.tokens,
    )
    return write(result, out)


def _facts(search: Search, state: SearchState, heads: SearchHeads, accept: Accept) -> dict[str, Any]:
    cuts, audit = zip(state.class_models, heads.thresholds.tolist(), strict=True), search.audited()
    confidence = [float(expit(model.log_odds(cut))) if cut < np.inf else 1.0 for model, cut in cuts]
    return {
        "classes": state.classes,
        "method": "search",
        "settings": asdict(search.settings.without_paths()),
        "accept": accept,
        "accepts_from_confidence": min(confidence),
        "accepts_from_confidence_by_class": confidence,
        "progress": json.loads(state.progress().reset_index().to_json(orient="records")),
        "audit": audit and {"summary": str(audit), "table": audit.records()},
        "versions": versions(),
    }
