from pipeprep.store.opening import local_store as local_store  # TO MOVE
