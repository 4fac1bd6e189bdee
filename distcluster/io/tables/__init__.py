"""Tables: delimited text, Parquet and data frames."""
