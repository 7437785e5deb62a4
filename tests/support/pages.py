"""Write results files for a report, render it, and extract its data."""

import json
import re

from support.result_files import (
    CANCEL,
    CANCELLATION,
    build_simulation,
    build_tau2_call,
    build_tau2_results,
    build_tau2_task,
    save_json,
    write_shop_dataset,
)
from taugrid.diagnosis import open_evidence
from taugrid.report import write_report


def write_shop_results(directory, name, passes, *, trials=1, model="some-model", middle=(), task_ids=None):
    """Write a τ² file with one task per item of `passes`. A failed task cancels with the wrong reason."""
    task_ids = task_ids or [str(index) for index in range(len(passes))]
    tasks = [build_tau2_task(task_id) for task_id in task_ids]
    write_shop_dataset(directory, "tau2", tasks)
    wrong_reason = next(
        reason for reason in ("no longer needed", "ordered by mistake") if reason != CANCELLATION["reason"]
    )
    simulations = [
        build_simulation(
            [
                *middle,
                *build_tau2_call(CANCEL, CANCELLATION if passed else CANCELLATION | {"reason": wrong_reason}),
            ],
            float(passed),
            task_id=task_id,
            trial=trial,
            said=f"Farewell number {index}.",
        )
        for index, (task_id, passed) in enumerate(zip(task_ids, passes, strict=False))
        for trial in range(trials)
    ]
    content = build_tau2_results(simulations, tasks, trials=trials)
    content["info"]["agent_info"]["llm"] = model
    return save_json(directory / f"{name}.json", content)


def render_report(directory, *files, **options):
    """Render a report of `files`, which `write_shop_results` wrote in `directory`."""
    path = directory / "report.html"
    write_report([open_evidence(file, str(directory / "tau2-retail")) for file in files], path, **options)
    return path


def extract_embedded_json(page, name):
    return json.loads(re.search(rf'<script type="application/json" id="{name}">(.*?)</script>', page)[1])


def extract_visible_text(page):
    """Return the text of the page's <main> element."""
    main = re.sub(r"<script.*?</script>", "", page.partition("<main>")[2].partition("</main>")[0], flags=re.S)
    return " ".join(re.sub(r"<[^>]*>", " ", main).split())
