# The starter without object names, rule-made questions or a teacher: only what people wrote, as in a user's own data.
extends: first_phase.yaml
sources:
  - {format: coco_captions, file: captions_train2014.json}
  - {format: vqa, file: v2_OpenEnded_mscoco_train2014_questions.json}
  - {format: lxmert, file: lxmert_cocoqa_train.json}
  - {format: lxmert, file: lxmert_okvqa_train.json}
num_train_epochs: 4
per_device_train_batch_size: 32
