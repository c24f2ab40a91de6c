"""The papers' data sets, from files that the user downloads, and any other that TFDS has."""

from privjax.datasets import morphology
from privjax.datasets.catalog import load
from privjax.datasets.sources import read_idx
from privjax.datasets.trustpilot import read_trustpilot

__all__ = ["load", "morphology", "read_idx", "read_trustpilot"]
