"""The `mask` field, from files, from a table's run lengths, or from a resized folder's own.

Each source gives values at the size of the image's file. They are turned as the image is, and then
follow its geometry by nearest neighbour, so no value is ever invented.

The dtype is settled before any row is made: 16 bits if any file's header, the colour table, the
map or the padding needs them. A later mask that needs more than the store has changes the field,
which only --overwrite accepts. Planes are the classes of the whole table.
"""
