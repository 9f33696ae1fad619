"""`python -m moelite.pipeline`, which is how torchrun starts the command."""

from moelite.pipeline.cli import main

if __name__ == "__main__":
    main()
