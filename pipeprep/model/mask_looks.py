from pipeprep.fields.mask.looks import *  # noqa: F403  # TO MOVE
