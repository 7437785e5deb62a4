"""Summarise runs, or τ¹ or τ² results files. Several sources also get a macro average over domains."""

import argparse
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from taugrid.analysis.metrics import averages, metrics
from taugrid.analysis.types import RunMetrics
from taugrid.analysis.usage import get_price, load_prices
from taugrid.cli.arguments import add_dataset_flag, add_json_flag, add_sources_argument
from taugrid.cli.output import print_result
from taugrid.cli.text.metrics import format_averages, format_details, format_summary
from taugrid.formats.inference import is_tau_2_0
from taugrid.formats.load import stream_source
from taugrid.formats.pooling import get_pooled_domains, select_domain
from taugrid.schema.results import ResultStream
from taugrid.store.sweep_index import expand_sweep_paths
from taugrid.util.errors import EXIT_SUCCESS
from taugrid.util.terminal import print_status
from taugrid_domains.kit.inputs import BadInput


def add_scoring_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `open_results` reads, and `--json`."""
    parser.add_argument(
        "--rescore", action="store_true", help="use the scores of a replay instead of the recorded ones"
    )
    add_dataset_flag(parser, "the dataset for --rescore, if a source names none")
    add_json_flag(parser)


def open_results(path: Path, arguments: argparse.Namespace) -> AbstractContextManager[ResultStream]:
    """Open `path` with its recorded scores or, with `--rescore`, with the scores of a replay."""
    if not arguments.rescore:
        if arguments.dataset:
            raise BadInput("--dataset has no effect without --rescore. Add --rescore, or remove --dataset.")
        return stream_source(path, transcripts=False)

    from taugrid.formats.rescore import rescore_source

    rescoring = rescore_source(path, arguments.dataset)
    for note in rescoring.collect_notes():
        print_status(f"warning: {path}: {note}")
    return nullcontext(rescoring.rescored)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_sources_argument(parser)
    add_argument(
        "--details",
        action="store_true",
        help="add pass@k, partial credit, task categories, calls and latency",
    )
    add_argument(
        "--prices", type=Path, metavar="FILE", help="MODEL: {input: N, output: N}, in $ per million tokens"
    )
    add_argument("--against", type=Path, metavar="RUN", help="the same run without faults, to compare with")
    add_scoring_flags(parser)


def _format_run(run: RunMetrics, *, detailed: bool) -> str:
    return "\n\n".join(filter(None, [format_summary(run), format_details(run) if detailed else ""]))


def _list_used_models(run: RunMetrics) -> list[str]:
    models_by_role = {"agent": run["agent_llm"], "user": run["user_llm"], "judge": run["judge_llm"]}
    return [models_by_role[role] or f"the unnamed {role}" for role in run["usage"]]


def _print_runs(runs: list[RunMetrics], arguments: argparse.Namespace) -> None:
    if len(runs) == 1:
        print_result(arguments, runs[0], _format_run(runs[0], detailed=arguments.details))
        return
    macro_averages = averages(runs)
    sections = [f"== {run['source']}\n{_format_run(run, detailed=arguments.details)}" for run in runs]
    text = "\n\n".join([*sections, format_averages(macro_averages)])
    print_result(arguments, {"runs": runs, "average": macro_averages}, text)


def execute(arguments: argparse.Namespace) -> int:
    prices = arguments.prices and load_prices(arguments.prices)
    runs = []
    with (
        open_results(arguments.against, arguments)
        if arguments.against
        else nullcontext() as fault_free_results
    ):
        for path in expand_sweep_paths(arguments.sources):
            with open_results(path, arguments) as results:
                domain_results: list[ResultStream] = [
                    select_domain(results, domain) for domain in get_pooled_domains(results)
                ]
                runs += [
                    metrics(subset, fault_free_results, prices=prices)
                    for subset in domain_results or [results]
                ]
    _print_runs(runs, arguments)
    if prices is not None:
        models = {model for run in runs for model in _list_used_models(run)}
        if unpriced_models := sorted(model for model in models if not get_price(model, prices)):
            print_status(
                f"warning: {arguments.prices} has no price for {', '.join(unpriced_models)}. "
                "Using the recorded costs."
            )
        if not models:
            print_status("warning: no tokens are recorded, so there is nothing to price.")
    replayable_runs = [run for run in runs if not is_tau_2_0(run["dataset"])]
    if any(run["scored"] and not run["verified_pass_hat_k"] for run in replayable_runs):
        print_status(
            "These are the recorded rewards. --rescore, or `taugrid rescore`, adds the verified ones."
        )
    return EXIT_SUCCESS
