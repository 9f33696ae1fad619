class CheckError(RuntimeError):
    """A check could not be run. The message names the cause and the cure."""
