"""The `boxes` field: for each image, lines of left, top, right and bottom edge, and class.

A reader for each format gives `Annotations`. The source makes of them one small record for each
image, so that boxes are hashed, reused and verified as any file is. A worker checks the record
against its image, and `edges` moves the boxes with the pixels from then on.
"""
