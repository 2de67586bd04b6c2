# The caption paper's ablation at a small scale, for run_captions.py. See run.sh.
preset: small
config: {steering: 0}
sources:
  - {format: gqa, file: train_balanced_questions.json}
  - {format: vqa, file: v2_OpenEnded_mscoco_train2014_questions.json}
  - {format: lxmert, file: lxmert_cocoqa_train.json}
  - {format: lxmert, file: lxmert_okvqa_train.json}
  - {format: coco_captions, file: captions_train2014.json}
only_captioned_photos: true
num_train_epochs: 3
phase2_epochs: 1
