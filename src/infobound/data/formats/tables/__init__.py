"""Tables: delimited text, spreadsheets and Parquet."""
