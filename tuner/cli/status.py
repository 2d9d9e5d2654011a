"""Exit statuses."""

import tuner

NEGATIVE_RESULT, BAD_INPUT, UNDECIDED = 1, 2, 3


def status_of(results: "tuner.Results") -> int:
    if results.best:
        return 0
    return (
        UNDECIDED if all(trial.verdict.undecided for trial in results.trials) else NEGATIVE_RESULT
    )
