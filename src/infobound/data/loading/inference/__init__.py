"""The one inference of a `Layout`, from the names and shapes of a source's arrays or columns."""
