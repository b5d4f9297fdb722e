"""What `--help` says of each command. The options' help is in `config/settings.py`."""

APP = """Resize and pack image datasets once, into stores that keep a GPU busy.

\b
Example:
  pipeprep pack jpeg/train train.h5 --size 256 --labels train.csv --folds 5
  pipeprep pack jpeg/test test.h5 --like train.h5
  pipeprep verify train.h5 test.h5

Exit status: 0 done, 1 the data or store is at fault, 2 wrong usage, 130 interrupted.
"""

COMMANDS = {
    "resize": """Write smaller images, with the same tree and stems.

\b
Examples:
  pipeprep resize jpeg/train train_256 --size 256
  pipeprep resize photos 'photos_{size}' --size 224 --size 384 --fit shorter
""",
    "pack": """Write images and labels into one store.

Without --labels, the source's sub-folders are the classes. Run it again to resume, update or
repair.

\b
Examples:
  pipeprep pack flowers flowers.npy --size 96
  pipeprep pack jpeg/train train.h5 --size 256 --labels train.csv \\
      --folds 5 --group patient_id
  pipeprep pack jpeg/test test.h5 --like train.h5 \\
      --labels sample_submission.csv
  pipeprep pack data.zip/train train.tfrec --size 512 \\
      --labels data.zip/train.csv
  pipeprep pack train.h5 train_128.npy --size 128
""",
    "verify": """Prove stores or resized folders whole.

\b
Examples:
  pipeprep verify train.h5 test.h5
  pipeprep verify train.h5 --source jpeg/train --labels train.csv
""",
    "info": """Show what is inside a store.

\b
Examples:
  pipeprep info train.h5
  pipeprep info train.h5 --preview sheet.png --csv table.csv
""",
    "bench": """Measure how fast a store or image folder can feed a model.

\b
Examples:
  pipeprep bench jpeg/train
  pipeprep bench train.h5
""",
}
