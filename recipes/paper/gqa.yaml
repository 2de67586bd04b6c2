# Fine-tuning on GQA, for run_gqa.py with --model_name_or_path set to the pretrained checkpoint.
preset: paper
num_train_epochs: 5
per_device_train_batch_size: 32
learning_rate: 1.0e-5
# With only 32 questions a batch, larger groups would leave it too few photos.
questions_per_photo: 4
protocol: published
objects: answer
readout: heads
save_steps: 5000
