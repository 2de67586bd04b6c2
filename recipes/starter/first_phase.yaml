# The first phase of the starter checkpoint, for run_gqa.py. See build.sh.
preset: small
config: {hidden_size: 192, intermediate_size: 384, num_attention_heads: 6, problem_type: single_label_classification}
sources:
  # Twice, since these answers are exact and the teacher's are not.
  - {format: gqa, file: train_balanced_questions.json}
  - {format: gqa, file: train_balanced_questions.json}
  - {format: coco_captions, file: captions_train2014.json}
  - {format: vqa, file: v2_OpenEnded_mscoco_train2014_questions.json}
  - {format: lxmert, file: model_labelled.json}
  - {format: lxmert, file: relations.json}
num_answers: 1200
num_train_epochs: 2
weight_decay: 0.05
learning_rate: 1.2e-3
warmup_steps: 0.05
per_device_train_batch_size: 128
questions_per_photo: 14
