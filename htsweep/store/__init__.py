"""The facts that are kept under results/NAME/."""
