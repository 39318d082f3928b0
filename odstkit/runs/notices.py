"""Warnings about inputs that a run has not used, or that changed since it ran. Each says what to do about it."""

from contextlib import suppress

from odstkit.data.corruptions import GENERATED, source_of
from odstkit.data.snapshot import source_changes
from odstkit.errors import OdstError
from odstkit.labels import Feedback
from odstkit.labels.finding import with_same_names
from odstkit.methods import find_method
from odstkit.recipe import short_model
from odstkit.remedies import command
from odstkit.runs.run import Run
from odstkit.runs.tables import ON_OFFICIAL
from odstkit.selftrain.training_sets import learns_outliers
from odstkit.storage.code_digests import code_digests


def notices(run: Run) -> list[str]:
    return [*_about_answers(run), *_about_other_stores(run), *_about_inputs(run), *_about_code(run)]


def _about_answers(run: Run) -> list[str]:
    history = run.labels.history()
    feedback = Feedback.of(history, run.task)
    if run.recipe.simulates:
        notice = f"This run simulates its labels, so the {len(feedback):,} saved answers count only in an export."
        return [notice] if feedback else []
    found = []
    last = len(run.metrics) - 1
    late = run.late_answers(last)
    if late:
        extend = command("resume", run.path, rounds=max(run.rounds, last + 1))
        how = extend if run.outline.student else "a run of odst"
        found.append(
            f"Answers about {late:,} images came after this run's last round. An export applies them. "
            f"To learn from them, use {how}."
        )
    elif len(feedback.seen) and last < 1:
        how = "Raise `rounds`" if run.outline.student else "Use odst"
        found.append(
            f"{len(feedback.seen):,} labels correct the selection, but only a student learns from labels. {how}."
        )
    if len(feedback.unnamed):
        found.append(
            f"{len(feedback.unnamed):,} images were called relevant without a class. The review offers them first."
        )
    disputed = len(run.labels.conflicts())
    if disputed:
        found.append(f"Two people disagree about {disputed:,} images. The review offers them first.")
    used = [*feedback.answers, *Feedback.on(run.task.known, history, run.classes).answers]
    negatives = {answer.key for answer in history if answer.label.answer == "ood"}
    outside = len(negatives - {answer.key for _, answer in used})
    if outside:
        found.append(
            f"{outside:,} rejected images are not in this pool, and teach nothing. "
            "To learn from them, give their files as --ood-validation."
        )
    return found


def _about_other_stores(run: Run) -> list[str]:
    if run.recipe.simulates or run.labels.summary().answers:
        return []
    return [
        f"{path} holds {count:,} answers of another project with a class of the same name. They are not used here. "
        f"To share them, attach them: {command('labels', run.path, attach=path)}"
        for path, count in with_same_names(run.labels.project, run.labels.folders())
        if path != run.labels.path
    ]


def _about_inputs(run: Run) -> list[str]:
    task, found = run.task, list[str]()
    if "manifest" in (task.origin or {}):
        return found
    taught = learns_outliers(task, run.recipe, run.uses_outliers) and len(run.metrics) > 1
    sets_threshold = run.uses_outliers and not len(run.feedback(run.best).ood)
    if task.ood_validation is not None and not (taught or sets_threshold):
        found.append(
            f"The {len(task.ood_validation):,} images of --ood-validation are not used. They teach the students of "
            "odst and nsst, and set the threshold of odst+ and nsst+ unless labelled random draws do."
        )
    if task.ood_tests and task.test is None:
        found.append("The images of --ood-test are not used, since FPR95 needs --test as well.")
    return found


def _about_code(run: Run) -> list[str]:
    with suppress(OdstError):  # A user's own method may not be importable here.
        if run.info.get("code_digests") != code_digests(find_method(run.method)):
            versions = run.info["versions"]
            return [
                f"Other code began this run (odstkit {versions['odstkit']} on Python {versions['python']}), so its "
                "finished rounds may not be what the present code would give. For those, use a new --out."
            ]
    return []


def about_first_look(run: Run) -> str:
    first_look = run.first_look()
    if first_look is None:
        return ""
    pool, known = first_look.passed["pool"], first_look.passed["known"]
    second = short_model(str(run.recipe.second_look))
    return (
        f"The first look passed {pool.sum():,} of {len(pool):,} pool images on to {second}. It passes "
        f"{known.mean():.0%} of held-out labelled images, which is about the most that the selection can find."
    )


def about_sources(run: Run) -> list[str]:
    """Read the sources again, and say how they have changed since the run began."""
    changes = source_changes(run.task)
    if not changes:
        return []
    return [
        f"Since this run began, {'; '.join(changes)}. It keeps to the images that it began with. `odstkit grow` "
        "scores new ones, and a new run takes them in, with your answers. If a source has moved, give "
        "its new place to `odstkit resume`."
    ]


def about_method(run: Run, round: int) -> list[str]:
    """The report's sentences on how a round was made."""
    feedback, notes = run.feedback(round), []
    whose = "simulated answers, taken from the dataset's truth" if feedback.simulated else "saved answers"
    if run.recipe.second_look:
        notes.append(about_first_look(run))
    if len(feedback.ood):
        notes.append(f"The OOD threshold comes from {len(feedback.ood):,} {whose}.")
    if len(feedback.seen):
        confirmed = len(feedback.confirmed[0])
        notes.append(f"The selection follows {len(feedback.seen):,} {whose}; {confirmed:,} images were confirmed.")
    name = source_of(run.task)
    if name not in (None, GENERATED) and not ON_OFFICIAL.accuracies(run.folder, round):
        notes.append(
            f"Corruptions were not measured. To add them, run `odstkit download {name}`, and then this run again."
        )
    if run.recipe.learn_validation:
        notes.append("The validation images were trained on, so the temperature and the ECE mean little.")
    edges = [str(each) for each in run.metrics["round"] if run.calibrate(each).on_edge]
    if edges:
        notes.append(
            f"In round {', '.join(edges)}, ECE was lowest at the edge of the grid, so the temperature is a fallback."
        )
    return notes
