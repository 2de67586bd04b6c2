preset: small
backbone: microsoft/resnet-50
image_size: 224
num_train_epochs: 4
