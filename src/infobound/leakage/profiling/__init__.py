"""From a dataset to what a model is fitted to: screen the rows, select the samples, and gather them."""
