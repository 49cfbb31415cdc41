"""What the built-in stores share: their tables, the queries on them, and the reading of earlier formats."""
