from pipeprep.inspect.verify import Checked as Checked, VerifyReport as VerifyReport  # noqa: I001  # TO MOVE
