# The paper's design at a size that one CPU core can train. run.sh makes the table in docs/reproducing.md from it.
preset: small
config: {grounding: attention, num_capsules: 16}
backbone: microsoft/resnet-50
image_size: 224
num_train_epochs: 5
stage2_epochs: 2
learning_rate: 7.0e-4
