from dataclasses import asdict

import click

import fslbench
from fslbench.cli import options, output
lazy from fslbench.text import csv_bytes


@click.command()
@click.argument("classifier")
@click.argument("images", nargs=-1, required=True)
@click.option("--weights", metavar="FILE", help="Where a frozen backbone's checkpoint has moved to.")
@options.device
@options.as_json
def predict(classifier: str, images: tuple[str, ...], weights: str | None, device: str, as_json: bool) -> None:
    """Classify image files, or folders of them, and print a CSV table.

    CLASSIFIER is a noisy-label run's classifier.safetensors, its folder, or a results folder, for the newest there.
    """
    with output.keep_stdout_clean():
        loaded = fslbench.Classifier(classifier, weights=weights, device=device)
        click.echo(f"using {loaded.path}", err=True)
        predictions = loaded.predict(images)
    if as_json:
        output.print_rows(list(map(asdict, predictions)), as_json)
    else:
        rows = [(one.path, one.label, round(one.confidence, 4)) for one in predictions]
        click.echo(csv_bytes([("path", "label", "confidence"), *rows]), nl=False)
