from pipeprep.fields.mask.rules import *  # noqa: F403  # TO MOVE
