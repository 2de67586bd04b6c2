# Both stages of the paper's pretraining, for run_pretraining.py. Paths start at --data_dir; see docs/reproducing.md.
# Add `--stage 1`, or `--stage 2 --model_name_or_path STAGE1`, to run one stage alone.
preset: paper
sources:
  - {format: coco_captions, file: annotations/captions_train2014.json}
  - {format: vg_regions, file: region_descriptions.json}
  - {format: vqa, file: v2_OpenEnded_mscoco_train2014_questions.json}
  - {format: visual7w, file: dataset_v7w_telling.json, split: train}
  - {format: gqa, file: train_balanced_questions.json}
validation:
  - {format: coco_captions, file: annotations/captions_val2014.json, split: val}
  - {format: vqa, file: v2_OpenEnded_mscoco_val2014_questions.json, split: val}
held_out:
  - {format: gqa, file: val_balanced_questions.json, split: val}
image_data: image_data.json
num_answers: 9500
num_train_epochs: 20
stage2_epochs: 10
learning_rate: 1.0e-4
warmup_steps: 0.1
max_grad_norm: 5
# 1,024 in all on eight devices. On fewer, make up the difference with --gradient_accumulation_steps.
per_device_train_batch_size: 128
dataloader_num_workers: 4
save_steps: 2000
