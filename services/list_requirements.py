"""Print the requirements of an image, `full` or `tool-server`, from ./pyproject.toml."""

import re
import sys
import tomllib
from pathlib import Path


def list_requirements(image: str) -> list[str]:
    pyproject = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))
    project = pyproject["project"]
    requirements = list(project["dependencies"])
    for extra, extra_requirements in project["optional-dependencies"].items():
        if extra != "dev":
            requirements += extra_requirements
    excluded_names = {project["name"]}
    if image == "tool-server":
        # Using the import contract's list guarantees that the tool server imports nothing excluded.
        contracts = {
            contract.get("id"): contract for contract in pyproject["tool"]["importlinter"]["contracts"]
        }
        excluded_names.update(contracts["tool-server-image"]["forbidden_modules"])
    return [line for line in requirements if re.split(r"[^\w.-]", line)[0] not in excluded_names]


if __name__ == "__main__":
    print(*list_requirements(sys.argv[1]), sep="\n")
