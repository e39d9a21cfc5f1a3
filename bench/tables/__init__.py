"""A module here is a table of `./dev bench`.

It has `ROWS`, and may have `summary(results)` for a caption and `write()` for further files of `--write`.
"""
