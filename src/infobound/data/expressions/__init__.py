"""The language of target expressions: its tree, parser, arithmetic and implied laws."""
