"""`python -m train` is `edge-train`, in the form that torchrun starts."""

from train.commands import main

main()
