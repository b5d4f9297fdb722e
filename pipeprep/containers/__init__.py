"""Images inside other files: items under keys, with an optional table.

A reader turns one `Part` into `Items` for each column that may hold images. `Container` joins the
parts, and shows one column as a `Tree` whose files are named by the rows' ids.
"""
