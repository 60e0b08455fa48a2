"""Its names are in `gap_names.txt`."""
