from typing import Any

import click

import fslbench
from fslbench.cli import options, output
from fslbench.errors import some
lazy from fslbench.experiments.lookup import find_protocol
lazy from fslbench.protocols.base import Protocol
lazy from fslbench.records import GIVEN_LABELS, Record
lazy from fslbench.reporting.statistics import format_metric

MOST_CLASSES = 30
JSON_KEYS = {
    "method",
    "protocol",
    "budget",
    "backbone",
    "split",
    "seed",
    "status",
    "error",
    "params",
    "seconds",
    "metrics",
}


@click.command()
@options.training
@options.split
@options.flag_or_name("--tuned", "[STUDY]", "Start from the winner of the newest study, or of that.")
@options.storage
@options.force
def run(as_json: bool, **arguments: Any) -> int:
    """Train one method on one protocol, and score it.

    The same command resumes a run that was stopped, and skips one that finished.
    """
    with output.keep_stdout_clean():
        protocol = arguments["protocol"] = find_protocol(arguments["protocol"])
        record = fslbench.run(**arguments)
    if as_json:
        output.print_json(record.model_dump(mode="json", include=JSON_KEYS) | output.own_facts(record))
    elif record.status == "ok":
        _print_closing_table(record, protocol)
    return int(record.status != "ok")


def _print_closing_table(record: Record, protocol: Protocol) -> None:
    click.echo(f"\n{record.method} on {record.protocol}, seed {record.seed}, scored on {record.split} data")
    click.echo(f"budget {record.budget}: {protocol.budgets[record.budget].description}")
    if not record.within_budget:
        click.echo("this run exceeds its budget, and will not be ranked")
    if isinstance(rate := record.facts.get("realised_noise_rate"), float):
        click.echo(f"{rate:.1%} of the {record.facts['training_images']:,} training labels are wrong")
    if "novel_classes" in (facts := record.facts):
        click.echo(f"{facts['base_classes']} base and {facts['novel_classes']} novel classes, {facts['trials']} trials")
    if "episodes" in facts:
        click.echo(f"{facts['episodes']} {facts['ways']}-way episodes, drawn from {facts['scored_classes']} classes")
    if "classifier_lr" in facts:
        click.echo(f"the classifier's learning rate, chosen on validation classes, is {facts['classifier_lr']:g}")
    where = record.environment
    click.echo(f"{record.backbone} backbone, {where.precision} on {where.device}, {record.seconds:.0f} seconds\n")
    rows = [
        (name, format_metric(name, value), protocol.metrics.get(name, "")) for name, value in record.metrics.items()
    ]
    output.print_table(rows, ["metric", "value", "meaning"])
    if record.unpredicted_classes:
        click.echo(f"\nThe final model never predicts these classes: {some(record.unpredicted_classes, MOST_CLASSES)}")
    if "class_accuracy" in facts:
        _print_classes(facts["class_accuracy"])
    if facts.get("scored_labels") == "given":
        click.echo(f"\n{GIVEN_LABELS}")
    if "caveat" in facts:
        click.echo(f"\n{facts['caveat']}")
    if "protocol_file" not in facts:
        output.print_published(record.protocol, record.method)


def _print_classes(classes: Any) -> None:
    scored = sorted((entry["accuracy"], name, entry["scored"]) for name, entry in classes.items() if entry["scored"])
    click.echo()
    rows = [(name, f"{accuracy:.2f}", count) for accuracy, name, count in scored[:MOST_CLASSES]]
    output.print_table(rows, ["class, from the worst", "accuracy", "scored"])
    if len(rows) < len(classes):
        click.echo(f"{len(classes) - len(rows):,} more, or with no scored image, are in the record's class_accuracy")
