from pipeprep.fields.mask.view import Masks as Masks  # TO MOVE
