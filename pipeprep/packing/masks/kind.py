from pipeprep.fields.mask.kind import Mask  # TO MOVE

MaskKind = Mask
