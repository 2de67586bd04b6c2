preset: small
config: {grounding: attention, num_capsules: 16}
backbone: microsoft/resnet-50
image_size: 224
num_train_epochs: 4
learning_rate: 7.0e-4
