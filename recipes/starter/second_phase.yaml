# Carries on from the first phase, adding the questions about sides that its maps gave.
extends: first_phase.yaml
sources:
  - {format: gqa, file: train_balanced_questions.json}
  - {format: gqa, file: train_balanced_questions.json}
  - {format: coco_captions, file: captions_train2014.json}
  - {format: vqa, file: v2_OpenEnded_mscoco_train2014_questions.json}
  - {format: lxmert, file: model_labelled.json}
  - {format: lxmert, file: relations.json}
  - {format: lxmert, file: sides.json}
keep_answers: true
num_train_epochs: 1.5
learning_rate: 1.0e-3
questions_per_photo: 16
