# Up-Down alone, with no captions.
extends: relevant.yaml
config: {captions: none}
