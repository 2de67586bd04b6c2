# Carries on from the first phase, adding questions about how things relate.
extends: first_phase.yaml
sources:
  - {format: gqa, file: train_balanced_questions.json}
  - {format: coco_captions, file: captions_train2014.json}
  - {format: vqa, file: v2_OpenEnded_mscoco_train2014_questions.json}
  - {format: lxmert, file: model_labelled.json}
  - {format: lxmert, file: relations.json}
  - {format: lxmert, file: relations.json}
keep_answers: true
num_train_epochs: 0.75
learning_rate: 8.0e-4
questions_per_photo: 20
