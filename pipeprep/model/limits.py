"""The stated limits. Input past one is refused before memory is spent on it."""

IMAGE_PIXELS = 300_000_000
IMAGE_FILE_BYTES = 1_000_000_000
# A tiled TIFF with more pixels is read in parts, where parts are asked for. It then has no limit.
SLIDE_PIXELS = 16_000_000
# For a decoder in a child process. The variable PIPEPREP_DECODE_SECONDS sets another.
DECODE_SECONDS = 300
OUTPUT_SIDE = 16_384
CHANNELS = 64
ROW_BYTES = 1_000_000_000
TABLE_FILE_BYTES = 256_000_000
COCO_FILE_BYTES = 2_000_000_000
BOX_FILE_BYTES = 64_000_000  # of one image's boxes
TABLE_COLUMNS = 2_000
TABLE_CELLS = 50_000_000
# Past this, text is kept without padding, and a multi-label target as lists of class numbers.
LARGE_ARRAY_BYTES = 64_000_000
# An NPY store pads its text, so its table can be far larger than the file that it came from.
TABLE_STORED_BYTES = 2_000_000_000
# A text column with more values than this cannot be a one-hot feature.
CATEGORIES = 256
# Integer targets get a class list with every number up to the largest, unless that is past this.
NUMBERED_CLASSES = 2**18
MANIFEST_BYTES = 512_000_000
SHARDS = 4_096
# An epoch's row numbers are drawn before its first batch.
EPOCH_ROWS = 50_000_000
