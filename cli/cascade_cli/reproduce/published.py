"""The settings and figures that Leroux et al. (2017) print. Errors and shares are percentages, and times are ms."""

from typing import NamedTuple


class Printed(NamedTuple):
    error: float
    ms: float
    top5_error: float = 0.0


class Link(NamedTuple):
    mbits: int
    round_trip_ms: int


EXITS: dict[str, list[tuple[float, ...]]] = {  # Tables 2, 7 and 9
    "mnist": [(8.71, 0.85), (2.46, 8.76), (1.02, 22.03), (0.75, 48.17), (0.69, 80.11)],
    "cifar10": [(58.15, 0.99), (29.31, 13.90), (18.11, 37.62), (16.24, 39.72), (15.74, 56.70)],
    "imagenet": [(82.05, 3.6, 66.17), (70.51, 7.2, 48.30), (40.05, 36, 18.41)],
}
FROM_SCRATCH = (28.33, 18.05, 16.05)  # Table 7, exits 1 to 3

THRESHOLDS: dict[str, dict[float, tuple[float, ...]]] = {  # Tables 3, 8 and 10
    "mnist": {
        0.5: (5.37, 1.32),
        0.7: (2.44, 2.71),
        0.9: (1.03, 8.40),
        0.95: (0.82, 12.89),
        0.99: (0.72, 28.84),
        0.995: (0.69, 34.16),
        0.999: (0.69, 53.97),
    },
    "cifar10": {
        0.5: (28.57, 14.34),
        0.7: (20.13, 25.72),
        0.8: (18.13, 31.63),
        0.9: (16.40, 36.54),
        0.95: (15.97, 41.89),
        0.99: (15.74, 47.62),
    },
    "imagenet": {0.9: (41.86, 30, 20.21), 0.99: (40.27, 34, 18.73), 0.999: (40.05, 35, 18.41)},
}
HEADLINE_THRESHOLD = {"mnist": 0.995, "cifar10": 0.95, "imagenet": 0.99}

BY_CLASS_THRESHOLD, BY_CLASS = (  # Table 5
    0.999,
    [
        (37.86, 2.56, 29.94, 17.82, 12.32, 4.48, 29.85, 25.00, 4.83, 0.69),
        (23.57, 24.58, 17.54, 25.54, 20.77, 37.33, 18.37, 24.61, 8.42, 1.98),
        (22.04, 57.09, 22.77, 33.76, 41.04, 28.70, 29.54, 17.41, 42.81, 50.84),
        (12.14, 10.57, 21.71, 15.05, 16.50, 19.28, 15.24, 20.62, 33.78, 35.08),
        (4.39, 5.20, 8.04, 7.82, 9.37, 10.20, 6.99, 12.35, 10.16, 11.40),
    ],
)
TOTAL_THRESHOLD, TOTAL = 0.99, (16.47, 20.17, 34.91, 19.90, 8.55)  # Tables 4 and 6

LINKS = [Link(mbits, round_trip) for mbits in (1, 10, 100) for round_trip in (10, 100)]
HEADLINE_LINK = Link(10, 10)
LOCAL_MS, CLOUD_MS = 1110, (4853, 4944, 551, 639, 121, 211)  # Table 11
CUT_MS = {  # Tables 12 and 13
    "early": {
        0.9: (2143, 2220, 299, 375, 114, 190),
        0.99: (2390, 2477, 329, 414, 123, 208),
        0.999: (2490, 2579, 341, 430, 127, 215),
    },
    "late": {
        0.9: (4211, 4285, 559, 636, 191, 268),
        0.99: (4700, 4785, 614, 702, 203, 290),
        0.999: (4899, 4986, 637, 728, 210, 297),
    },
}
CUT_ERRORS = {  # top-1 and top-5
    "early": {0.9: (41.88, 20.27), 0.99: (40.33, 18.67), 0.999: (40.08, 18.44)},
    "late": {0.9: (41.86, 20.21), 0.99: (40.27, 18.73), 0.999: (40.05, 18.41)},
}


def exits(experiment: str) -> list[Printed]:
    return [Printed(*row) for row in EXITS[experiment]]


def thresholds(experiment: str) -> dict[float, Printed]:
    return {threshold: Printed(*row) for threshold, row in THRESHOLDS[experiment].items()}
