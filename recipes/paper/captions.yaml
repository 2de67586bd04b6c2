# Wu, Hu and Mooney's system on VQA v2, for run_captions.py.
preset: paper
layout: vqa_v2
word_vectors: google-bert/bert-base-uncased
num_answers: 3129
per_device_train_batch_size: 384
learning_rate: 2.0e-3
lr_scheduler_type: constant
warmup_steps: 0
weight_decay: 0.0
num_train_epochs: 20
phase2_epochs: 10
questions_per_photo: 3
