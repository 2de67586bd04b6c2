# Selected capsules feed the first visual layer only.
extends: ../pretraining.yaml
config: {residual_capsules: false}
