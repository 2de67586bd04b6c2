# The stem's cells feed the first visual layer, unmasked.
extends: ../pretraining.yaml
config: {use_capsules: false}
