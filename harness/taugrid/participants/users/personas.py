"""Seeded variations in the user's style, which do not change the expected outcome."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from random import Random

from taugrid_domains.kit.dataset import render_template
from taugrid_domains.kit.inputs import BadInput, Json, suggest_name
from taugrid_domains.kit.tasks import Task

_LANGUAGE_PERSONAS = ("other-language", "mixed-languages")
_LANGUAGE = re.compile(r"[^\W\d_].{0,39}")


@cache
def _load_templates() -> Json:
    return tomllib.loads(files(__package__).joinpath("personas.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Persona:
    name: str
    prompt: str

    def apply_to_task(self, task: Task) -> Task:
        """Return `task` with this persona added to its scenario."""
        if not self.prompt:
            return task
        scenario = task.user_scenario
        persona = "\n".join(filter(None, [scenario.persona, self.prompt]))
        return task.model_copy(update={"user_scenario": scenario.model_copy(update={"persona": persona})})


def parse_personas(text: str | None) -> list[str]:
    """Parse a list such as "terse, other-language:German". `all` is every persona; `none` is no change."""
    known_names = [*_load_templates()["manners"], "none"]
    names = [name.strip() for name in (text or "none").split(",")]
    names = list(
        dict.fromkeys(
            expanded_name for name in names for expanded_name in (known_names if name == "all" else [name])
        )
    )
    for name in names:
        kind, colon, language = name.partition(":")
        if kind not in known_names:
            raise BadInput(f'there is no persona "{kind}". {suggest_name(kind, [*known_names, "all"])}')
        if colon and not (
            kind in _LANGUAGE_PERSONAS and name.isprintable() and _LANGUAGE.fullmatch(language.strip())
        ):
            raise BadInput(
                f'"{name}" is not a persona. Only {" and ".join(_LANGUAGE_PERSONAS)} take a language, '
                "as in other-language:German."
            )
    return [] if names == ["none"] else names


def draw_persona(names: list[str], seed: int, task_id: str, trial: int) -> Persona:
    """Rotate through `names` by trial, from an offset that depends on `seed` and `task_id`."""
    name = names[(Random(f"{seed} {task_id}").randrange(len(names)) + trial) % len(names)]
    kind, _, language = name.partition(":")
    if kind == "none":
        return Persona(name, "")
    templates, rng = _load_templates(), Random(f"{seed} {task_id} {trial}")
    style = rng.choice(templates["manners"][kind])
    style = render_template(style, language=language.strip() or rng.choice(templates["languages"]))
    return Persona(name, render_template(templates["frame"], manner=style))
