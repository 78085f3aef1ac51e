"""Inner folds that keep each subject's clips together."""

import numpy as np


def subject_groups(subjects: np.ndarray, count: int) -> list[np.ndarray]:
    """The clip positions of up to `count` groups of whole subjects, about equal in size."""
    from sklearn.model_selection import GroupKFold

    if (count := min(count, len(set(subjects)))) < 2:
        return []
    return [held_out for _, held_out in GroupKFold(count).split(subjects, groups=subjects)]
