"""Five seeds of ststnet over every fold of a dataset, beside a plain loop over the folds.

python benchmarks/flow_folds.py DATASET [KEY=VALUE]...
"""

import sys

from mer_core.benchmark.timings import Benchmark

from mer_core import Study
from mer_core.params import load_params, parse_assignments

if __name__ == "__main__":
    study = Study(load_params("paper", {"data": sys.argv[1], "seeds": 5}, parse_assignments(sys.argv[2:])))
    print(Benchmark(study).training(study.params.baselines.ststnet))
