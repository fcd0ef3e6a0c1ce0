"""Is the certificate real? Certifies on sets drawn with replacement from a pool, and checks against the whole pool.

The pool is the camera task's test photos and the training photos that nothing was fitted or tuned to.
"""

from dataclasses import replace
from itertools import takewhile

import numpy as np

from benchmarks.harness import save
from benchmarks.tasks import Loaded, parser_for, tasks
from benchmarks.uplink import bundle_for
from cascade_core.bundle import Bundle
from cascade_models.bounds import upper_bound
from cascade_models.timing import BYTES, measure
from cascade_models.trial import Trial
from cascade_models.tuning.evidence import gather
from cascade_models.tuning.path import path

DRAWS = 1000
CASES = ((0.01, 2000), (0.01, 500), (0.02, 500), (0.005, 2000))  # budget, and certifying samples


def main() -> None:
    args = parser_for(__doc__).parse_args()
    task = Loaded("camera", tasks(args.shared, args.work)["camera"], args.work)
    bundle, tune = Bundle.open(bundle_for("cascade", task)), task.parts.tune
    points = path(gather(Trial(bundle, tune), measure(bundle, tune), BYTES))
    pool = replace(task.test, sources=[*task.test.sources, *task.parts.certify.sources], labels=None)
    trial = Trial(bundle, pool, np.concatenate([task.full("test"), task.full("certify")]))
    outcomes = [trial.outcomes(point) for point in points]
    wrong, local = np.array([o.index != trial.truth for o in outcomes]), [o.local.mean() for o in outcomes]

    rng, rows = np.random.default_rng(0), []
    for budget, count in CASES:
        passed = []
        for _ in range(DRAWS):
            errors = wrong[:, rng.integers(len(pool), size=count)].sum(axis=1)
            passed.append(len(list(takewhile(budget.__ge__, (upper_bound(n, count) for n in errors)))))
        rows.append(
            {
                "budget": budget,
                "samples": count,
                "over_budget": np.mean([n > 0 and wrong[n - 1].mean() > budget for n in passed]),
                "nothing_certified": np.mean(np.equal(passed, 0)),
                "mean_local_share": np.mean([local[n - 1] if n else 0 for n in passed]),
            }
        )
    save("bound", {"pool": len(pool), "draws": DRAWS, "candidates": len(points), "cases": rows})


if __name__ == "__main__":
    main()
