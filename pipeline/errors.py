class BuildError(ValueError):
    """The data, recipe or budget cannot be built. The message names the cause and the way out."""
