"""Edge files: Parquet, delimited text, SNAP, KONECT, Matrix Market and Graphalytics."""
