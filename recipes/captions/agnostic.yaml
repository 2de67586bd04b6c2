# A captioner that sees the whole photo, whatever the question.
extends: relevant.yaml
config: {captions: agnostic}
