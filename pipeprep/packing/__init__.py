"""`pack` and `resize`: one build, in five steps. No step changes an earlier step's value.

1. `plan` decides the rows, their order, provisional folds, and which rows exist already.
2. `render` makes the other rows, in batches, on threads, processes or a cluster.
3. `write` appends them to a *draft*: payload files and a journal in a hidden workspace.
4. `settle` fixes the folds, now that the skipped rows and the duplicates are known.
5. `commit` puts the rows in order, if they are not yet, and has the format publish them.

`run` calls them in turn. Rows that exist already come from *donors*: the old output, and the drafts
of interrupted runs. Resuming, updating and repairing are all just that (`reuse`).
A `cluster` that shares the output's disk does the second and third steps itself.
"""
