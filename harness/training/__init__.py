"""Everything that runs inside one trial: the training loop, evaluation and checkpoints."""
