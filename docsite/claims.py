"""The paper's claims, with verdicts from the significance tests of the pipeline."""

from pathlib import Path
from typing import Literal, NamedTuple

from docsite.markdown import format_table
from docsite.results import METRIC_HEADINGS, read_records


class Claim(NamedTuple):
    """A claim that predicts how the experiment `row` scores against its baseline."""

    text: str
    row: str
    prediction: Literal["higher", "lower"]


CLAIMS = (
    Claim("An ensemble of two is better than one model", "ensemble", "higher"),
    Claim("The negative branch helps", "no-negative", "lower"),
    Claim("The masks help", "no-masks", "lower"),
    Claim("Intra-text propagation helps", "no-propagation", "lower"),
    Claim("Adjusting the penalty to α* helps", "no-alpha", "lower"),
    Claim("Batch size 128 is better than 32", "batch-32", "lower"),
    Claim("Batch size 128 is better than 64", "batch-64", "lower"),
    Claim("Sampling the maximum helps", "no-maximum", "lower"),
    Claim("GloVe helps", "glove", "higher"),
    Claim("The negative branch helps with GloVe", "glove-no-negative", "lower"),
)
METRICS = ("rsum", "i2t_r1", "t2i_r1")


def render_claims(dataset: str) -> str:
    """Tabulate each claim's verdict on each metric, from `results/DATASET/comparisons.csv`."""
    records = read_records(Path("results", dataset, "comparisons.csv"))
    verdicts = {(record["row"], record["metric"]): record["verdict"] for record in records}

    def format_verdict(claim: Claim, metric: str) -> str:
        verdict = verdicts.get((claim.row, metric), "not run")
        if verdict in {"higher", "lower"}:
            return "**holds**" if verdict == claim.prediction else "**contradicted**"
        return verdict

    rows = ([claim.text, *(format_verdict(claim, name) for name in METRICS)] for claim in CLAIMS)
    return format_table(["claim", *(METRIC_HEADINGS[name] for name in METRICS)], rows)
