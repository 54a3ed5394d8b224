"""What every benchmark is given, and how it writes a figure."""

import argparse
import os
import statistics


def arguments(description: str, runs: int) -> argparse.ArgumentParser:
    """Return a parser of the corral binary's path, and of how many runs to take a median of."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("corral", type=os.path.abspath)
    parser.add_argument("--runs", type=int, default=runs)
    return parser


def spread(samples: list[float]) -> str:
    """Return the median, with the least and the greatest."""
    if not samples:
        return "-"
    middle = statistics.median(samples)
    digits = 0 if middle >= 20 else 2 if middle >= 1 else 3
    return f"{middle:.{digits}f} ({min(samples):.{digits}f}-{max(samples):.{digits}f})"
