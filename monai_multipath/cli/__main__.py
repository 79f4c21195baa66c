"""``python -m monai_multipath.cli``, which is how ``torchrun`` starts the command."""

from . import main

main()
