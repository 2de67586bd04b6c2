# 48 capsules, with the paper's smaller batch of 640.
extends: ../pretraining.yaml
config: {num_capsules: 48}
per_device_train_batch_size: 80
