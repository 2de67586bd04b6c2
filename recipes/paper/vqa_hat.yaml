# Fine-tuning on VQA v1, for run_vqa.py with --model_name_or_path and --hat_dir.
# It trains on train and val, less the photos of VQA-HAT's questions, and picks the epoch on 10,000 questions.
preset: paper
vqa_version: 1
sources:
  - {format: vqa, file: OpenEnded_mscoco_train2014_questions.json}
  - {format: vqa, file: OpenEnded_mscoco_val2014_questions.json}
only_human_maps: true
set_aside: 10000
num_answers: 1000
num_train_epochs: 20
per_device_train_batch_size: 64
learning_rate: 4.0e-5
protocol: published
