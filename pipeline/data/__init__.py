"""Labelled images in three splits, from wherever users keep them."""

from moelite.pipeline.data.dataset import PIXEL_SCALE, Dataset, Split, to_inputs
from moelite.pipeline.data.loading import DataSource, ImageSize, load_data

__all__ = ["PIXEL_SCALE", "DataSource", "Dataset", "ImageSize", "Split", "load_data", "to_inputs"]
