"""`pack` as a notebook calls it: python pack_call.py SOURCE STORE KEYWORDS_AS_JSON

Only the call is timed, after a pack of one tiny image has imported what every pack needs.
"""

import json
import sys
import tempfile


def darken(image):
    """A transform that costs almost nothing itself, so that pipeprep's share shows."""
    return image >> 1


def main(source, store, keywords):
    from PIL import Image
    from timing import time_call

    import pipeprep

    with tempfile.TemporaryDirectory() as folder:
        Image.new("RGB", (16, 16)).save(f"{folder}/0.jpg")
        pipeprep.pack([f"{folder}/0.jpg"], f"{folder}/first.h5", size=8)
    options = json.loads(keywords)
    if "transform" in options:
        options["transform"] = darken
    time_call(lambda: pipeprep.pack(source, store, **options))


if __name__ == "__main__":
    main(*sys.argv[1:])
