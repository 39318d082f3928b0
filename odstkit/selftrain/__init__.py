"""The ODST paper's algorithm, in memory. `odstkit.self_train` runs it as it is, and a `Run` saves each step."""

from collections.abc import Iterator

from odstkit.selftrain.steps import Round, Steps, Teacher


def self_train(steps: Steps, teacher: Teacher | None = None) -> Iterator[Round]:
    """Yield each round, from the base model or from a `teacher` that is already trained.

    NSST and ODST differ only in their two losses. A method without a student ends after round 0.
    """
    teacher = teacher or steps.train_base()  # Eq. 1: fit the labels, and stay undecided on the pool.
    while True:  # F. Each student is the next round's teacher.
        calibration = steps.calibrate(teacher)  # A. Find the temperature on the validation set.
        candidates = steps.score(teacher, calibration)  # B. Score the pool.
        answers = steps.answers(teacher)  # People's corrections, if there are any.
        selection = steps.select(candidates, answers)  # C. Take the surest images above each class's thresholds.
        finished = Round(teacher, calibration, candidates, answers, selection)
        yield finished
        if teacher.round == steps.rounds:
            return
        targets = steps.targets(finished)  # D. Soft labels: Eq. 2 outside the selection.
        teacher = steps.train_student(finished, targets)  # E. Eq. 3.
