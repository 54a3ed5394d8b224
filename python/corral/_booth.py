"""The program behind utils.booth: python -m corral._booth X1 X2 TRIAL FOLDER."""

import json
import sys
import tempfile
from pathlib import Path


def main(x1: float, x2: float, trial: str, folder: str) -> None:
    """Store the Booth function's value as JSON in FOLDER/TRIAL."""
    result = json.dumps({"booth_eval": (x1 + 2 * x2 - 7) ** 2 + (2 * x1 + x2 - 5) ** 2})
    path = Path(folder or tempfile.mkdtemp(prefix="corral-booth-")) / trial
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(result)
    print(f"{path}: {result}")


if __name__ == "__main__":
    main(float(sys.argv[1]), float(sys.argv[2]), sys.argv[3], sys.argv[4])
