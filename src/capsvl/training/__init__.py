"""What the example scripts share: options, data, batches, the trainer and the two kinds of run."""
