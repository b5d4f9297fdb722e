"""The words by which folders and columns are recognised. Nothing else can tell these apart."""

import re

# Folders. A split is one of the groups, so that `training` and `trainset` are both `train`.
SPLIT = re.compile(
    r"(?<![a-z])(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?|(dev)|(eval)(?:uation)?"
    r"|(h[eo]ld)[-_ ]?out)(?:set|data|dataset|images)?(?![a-z])"
)
NUMBERED_SPLIT = re.compile(r"(?i)(fold|split)[-_ ]?[0-9]+")
PART = re.compile(
    r"(.*[-_ ])?(train|test|val|images?|imgs?|data|part|batch|chunk|shard|subset|archive)"
    r"([-_ ]*[0-9]+|[-_ ][a-z])"
)
PATIENT = re.compile(
    r"(?i)(\S*[-_])?(patient|pat|subject|sub|case|study|series|scan|exam|video)"
    r"[-_ ]?(id)?[-_ ]?[0-9]+"
    r"|[0-9]+(\.[0-9]+){4,}"  # a DICOM UID
)
IMAGES = re.compile(r"(?i)(jpe?g|png|raw|rgb|all)?[-_ ]?(images?|imgs?)(t[rs]|[-_](jpe?g|png))?")
ANNOTATIONS = re.compile(
    r"(?<![a-z])(masks?|labels?|annotations?|trimaps?|gt|ground[-_ ]?truths?|segs?"
    r"|segmentations?|mattes?)(?![a-z])"
)
LEFTOVER = re.compile(
    r"(?i)(new|untitled) folder[ (0-9)]*|te?mp|thumbnails|unlabell?ed|unsorted|test(ing)?"
    r"|val(idation)?|pred(ict(ions?)?)?|_?(back[-_ ]?ups?[-_ 0-9]*|recycle[-_ ]?bin|recycler)"
)
COPY_MARK = re.compile(
    r"(?i)^(copy( \([0-9]+\))?|backup)[-_ ]of[-_ ]"
    r"|([-_. ]+((copy|[ck]opie|c[oó]pia)( ?\(?[0-9]+\)?)?|bak|backup|old|orig)| ?\([0-9]+\)|~)$"
)

# Columns.
HEADER_WORD = re.compile(r"(?i)(.*[ _])?(id|name|file|filename|image|path|label|target|class)s?")
ID_COLUMN = re.compile(r"(?i)(image|img|file)?[ _]?(id|name|path)?")
# These match a name in small letters, with nothing between its words.
_NUMBERED = "(id|(instance)?uid|no|num|number|index)"
_PERSON = "(patient|participant)"
_ORIGIN = "(study|subject|series|case|exam|scan|slide|lesion|video)"
BOOKKEEPING_COLUMN = re.compile(
    rf"({_PERSON}|study)(name)?|({_PERSON}|{_ORIGIN}|sop){_NUMBERED}"
    rf"|(cv|k|data|dataset)?(fold|split|partition)(s|{_NUMBERED})?"
    r"|is(train|training|val|valid|validation|test)(image)?"
)
_ANYONE = f"({_PERSON}|subject|subj|person|donor|pat|pt)"
PATIENT_COLUMN = re.compile(
    rf"{_ANYONE}({_NUMBERED}|name|code|key|nbr|nr|identifier|uuid|guid|hash|ref)|id{_ANYONE}"
    rf"|{_PERSON}|pid|mrn|video|accession{_NUMBERED}|.*({_PERSON}|{_ORIGIN}|person|subj){_NUMBERED}s?"
)
ORIGIN_COLUMN = re.compile(f"{_ORIGIN}|subj|patients")
