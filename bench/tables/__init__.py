"""A module here is a table of `./dev bench`.

It has `ROWS`, and may have `summary(results)` for a caption. For `--write` it may have `for_docs(results)`, a
shorter table to write in its place, and `write(results)` for further files. One that names its own `COLUMNS`
has rows that measure cells in place of a Result.
`need_peers` in `dev` installs what each needs.
"""
