"""One self-contained HTML page for a scored set of predictions."""
