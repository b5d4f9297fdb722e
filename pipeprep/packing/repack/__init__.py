"""A build whose source is a store. It goes through the same five steps, with other inputs.

The store's own table, target and folds stay, unless new ones are asked for. Its chain of recipes
gets a step more only if the pixels are to change. With no step to run, the store is one more donor,
and nothing is decoded.

A row keeps the hash and the size of its original. So the new store can still be compared with the
originals, and a row is made again only if its original has changed.
"""
