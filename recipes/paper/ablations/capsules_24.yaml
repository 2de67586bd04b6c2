# 24 capsules in place of 16.
extends: ../pretraining.yaml
config: {num_capsules: 24}
