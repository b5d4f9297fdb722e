from pipeprep.packing.fields import masks_for as masks_for  # TO MOVE
