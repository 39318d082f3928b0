"""Handing on a run: what its export holds."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from odstkit.data import Images
from odstkit.data.snapshot import saved_sources
from odstkit.deploy import contents
from odstkit.deploy.acceptance import Accept
from odstkit.deploy.classifier import Classifier
from odstkit.deploy.contents import Contents
from odstkit.deploy.export import Result, Writer, write
from odstkit.deploy.export_folder import MODEL, ONNX
from odstkit.deploy.export_place import Owner
from odstkit.deploy.growth import added_photos, present_pool
from odstkit.deploy.model_files import CHECKED, ModelFiles, readable
from odstkit.deploy.onnx_file import check_onnx_packages
from odstkit.deploy.standalone import Batches, Standalone, batch_program, inputs_of, single_program
from odstkit.errors import OdstError
from odstkit.labels import Feedback
from odstkit.labels.audit import latest_audit
from odstkit.progress import say
from odstkit.remedies import command
from odstkit.runs.run import Run


def export_run(run: Run, out: Path | None, accept: Accept, onnx: bool, round: int | None, training_set: bool) -> Path:
    classifier, task = Classifier(run, accept, round=round), run.task
    curated, added = run.curated(classifier.round), added_photos(run, classifier)
    parts, counts = [contents.selected(task.pool, curated.selection, curated.selection.chance)], curated.counts()
    negatives, sets = [contents.rejected(task.pool, run.verdicts(classifier.round))], list(task.sets.values())
    if added:
        parts.append(added.selected)
        negatives.append(added.rejected)
        sets.append(added.photos)
        counts["new"] = len(added.selected.images)
    if training_set:
        roles = [role for role in contents.SPLITS if role in task.sets and (role != "validation" or task.held_out)]
        held = contents.training_set(contents.together(parts + negatives), {role: task.sets[role] for role in roles})
    else:
        held = _with_confirmed_elsewhere(run, contents.together(parts), sets)

    models = _model_files(run, classifier)
    files: dict[str, Writer] = {MODEL: models.write_torch}
    if onnx:
        check_onnx_packages()
        files[ONNX] = models.write_onnx
    result = Result(
        owner=Owner("run", run.path, (run.path.parent.name, run.path.name), run.classes, run.labels),
        contents=held,
        training_set=training_set,
        sets=sets,
        sources=saved_sources(run.path),
        if_moved=command("resume", run.path, pool="PATH"),
        files=files,
        facts=_facts(run, classifier, accept) | {"counts": counts, "largest_differences": models.differences},
    )
    path = write(result, out)
    if added:
        say(f"Of the {len(added.photos):,} photos that were added later, it holds {counts['new']:,}.")
    if curated.changed:
        say(str(curated))
    return path


def _with_confirmed_elsewhere(run: Run, held: Contents, sets: list[Images]) -> Contents:
    """With the confirmed images that are not in the run's pool, such as a search's finds that it has learnt from.

    They are taken from the pool's source if it has them. What is read for that is added to `sets`.
    """
    history = run.labels.history()
    inside = {answer.key for _, answer in Feedback.on(held.images, history, run.classes).answers}
    inside |= {answer.key for _, answer in Feedback.of(history, run.task).answers}
    outside = [answer for answer in history if answer.key not in inside]
    if not any(answer.label.answer == "relevant" for answer in outside):
        return held
    places = [run.task.known]
    with suppress(OdstError):
        places.insert(0, present_pool(run))
        sets.append(places[0])
    for images in places:
        feedback = Feedback.on(images, outside, run.classes)
        held = contents.together([held, contents.confirmed(images, feedback)])
        found = {answer.key for _, answer in feedback.answers}
        outside = [answer for answer in outside if answer.key not in found]
    return held


def _model_files(run: Run, classifier: Classifier) -> ModelFiles:
    """They are compared with the run on labelled images, and on selected ones from the surest down to the cut."""
    task, selection = run.task, run.select(classifier.round)
    spread = np.linspace(0, len(selection) - 1, min(len(selection), CHECKED // 2)).astype(int)
    chosen = task.pool.subset(selection.index[np.argsort(selection.score)[spread]])
    images = readable([chosen, task.labelled.subset(np.random.default_rng(0).permutation(len(task.labelled)))])
    return ModelFiles(
        samples=lambda: inputs_of(images, np.arange(len(images)), classifier.backbone),
        wanted=lambda: torch.from_numpy(classifier.probabilities(images)),
        batches=lambda sample: batch_program(Batches(classifier), sample),
        single=lambda sample: single_program(Standalone(classifier), sample),
    )


def _facts(run: Run, classifier: Classifier, accept: Accept) -> dict[str, Any]:
    round, confidence = classifier.round, classifier.acceptance.confidence.tolist()
    audit, feedback = latest_audit(run), run.feedback(round)
    return {
        "classes": run.classes,
        "method": run.method,
        "round": round,
        "rule": str(run.rule),
        "accept": accept,
        "accepts_from_confidence": min(confidence),
        "accepts_from_confidence_by_class": confidence,
        "calibrated": classifier.calibrated,
        "estimate": asdict(run.estimate(round)),
        "audit": audit and {"summary": audit.summary_for(round), "round": audit.round, "table": audit.records()},
        "simulated_labels": feedback.simulated and len(feedback) > 0,
        "versions": run.info["versions"],
    }
