# The paper's design at a size that one CPU core can train. run.sh makes the table in docs/reproducing.md from it.
preset: small
backbone: microsoft/resnet-50
image_size: 224
num_train_epochs: 5
stage2_epochs: 2
