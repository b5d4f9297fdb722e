from pipeprep.packing.output.draft import Journal as Journal  # TO MOVE
