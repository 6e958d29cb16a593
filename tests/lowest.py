"""Print pip constraints for the lowest versions that pyproject.toml admits, for `make lowest`.

Packages named as arguments keep their version in constraints.txt.
"""

import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent

project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
extras = [group for name, group in project["optional-dependencies"].items() if name != "dev"]
development = (ROOT / "constraints.txt").read_text().splitlines()
for requirement in (each for group in (project["dependencies"], *extras) for each in group):
    name, version = requirement.split(">=")
    name = name.partition("[")[0]
    if name in sys.argv[1:]:
        print(next(line for line in development if line.startswith(f"{name}==")))
    else:
        print(f"{name}=={version}")
