"""File formats. Each reader lists a file's arrays without reading their values."""
