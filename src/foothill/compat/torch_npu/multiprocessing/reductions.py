"""Its functions take a card's handles, and are in `gap_names.txt`."""
