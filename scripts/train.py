"""Train the bundled models: `medpredict train`, writing to models/ unless --out says otherwise."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

if __name__ == "__main__":
    sys.path.insert(0, str(ROOT / "app"))
    from medpredict.cli import main

    sys.exit(main(["train", "--out", str(ROOT / "models"), *sys.argv[1:]]))
