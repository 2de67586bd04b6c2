# The encoders start from the last five layers of BERT and of ViT.
extends: ../pretraining.yaml
text_init: google-bert/bert-base-uncased
visual_init: google/vit-base-patch16-224
