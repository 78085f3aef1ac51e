"""Inner folds that keep each subject's clips together."""

import numpy as np

from mer_core import deferred


def subject_groups(subjects: np.ndarray, count: int) -> list[np.ndarray]:
    """Return the clip positions of up to `count` groups of whole subjects, about equal in size."""
    if (count := min(count, len(set(subjects)))) < 2:
        return []
    splits = deferred.model_selection.GroupKFold(count).split(subjects, groups=subjects)
    return [held_out for _, held_out in splits]
