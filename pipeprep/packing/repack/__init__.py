"""A build whose source is a store. It goes through the same five steps, with other inputs.

- `source`: the store's answers to what a build asks of any `Source`. Its chain of recipes gets a
  step more only if the pixels are to change.
- `labels`: the store's own table, target and folds, unless new ones are asked for.
- `rows`: with no step to run, the store is one more donor, and nothing is decoded. Otherwise each
  row is decoded and fitted again.

A row keeps the hash and the size of its original. So the new store can still be compared with the
originals, and a row is made again only if its original has changed.
"""
