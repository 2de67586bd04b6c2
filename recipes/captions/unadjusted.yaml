# Question-relevant captions that do not adjust the attention.
extends: relevant.yaml
config: {adjust_attention: false}
