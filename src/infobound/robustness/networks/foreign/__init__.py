"""Models that were made elsewhere, in the forms in which people have them."""
