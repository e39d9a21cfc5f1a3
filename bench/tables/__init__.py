"""A module here is a table of `./dev bench`: it has `ROWS`, and may have `summary(results) -> str`."""
