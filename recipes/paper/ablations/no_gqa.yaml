# No GQA questions in pretraining. The paper's best pointing adds --config '{num_capsules: 32}'.
extends: ../pretraining.yaml
sources:
  - {format: coco_captions, file: annotations/captions_train2014.json}
  - {format: vg_regions, file: region_descriptions.json}
  - {format: vqa, file: v2_OpenEnded_mscoco_train2014_questions.json}
  - {format: visual7w, file: dataset_v7w_telling.json, split: train}
