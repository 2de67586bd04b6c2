#!/usr/bin/env bash
# Rebuild the starter checkpoint into OUTPUT/starter. Finished steps are skipped, and interrupted ones carry on.
#
#   bash recipes/starter/build.sh DATA GQA_QUESTIONS VQA_QUESTIONS OUTPUT [run_gqa.py options]
#
# DATA is a folder that may be written to, with COCO 2014 and VQA v2; docs/starter.md lists its files.
# The two question files only lend their wording, so their photos are not needed.
set -euo pipefail
data=$1 out=$4 here=$(dirname "$0")
inputs=(--data_dir "$data" --gqa_questions "$2" --vqa_questions "$3")

[ -f "$data/train_balanced_questions.json" ] ||
    python "$here/coco_questions.py" "$data/instances_train2014.json" --data_dir "$data"
[ -f "$data/dev_balanced_questions.json" ] ||
    python "$here/coco_questions.py" "$data/instances_val2014.json" --data_dir "$data" --split dev --photos 400
if [ ! -f "$data/model_labelled.json" ]; then
    python "$here/ask_teacher.py" "${inputs[@]}" --output "$out/teacher.jsonl"
    python "$here/write_questions.py" "${inputs[@]}" --teacher "$out/teacher.jsonl" --output_dir "$data"
fi
train() {  # phase, more options
    [ -f "$out/$1/results.json" ] || accelerate launch "$here/../../examples/run_gqa.py" --recipe "$here/$1.yaml" \
        --data_dir "$data" --eval_split dev --output_dir "$out/$1" "${@:2}"
}
train first_phase "${@:5}"
[ -f "$data/sides.json" ] || python "$here/side_questions.py" "${inputs[@]}" --model "$out/first_phase"
train second_phase --model_name_or_path "$out/first_phase" "${@:5}"
[ -d "$out/starter" ] || python "$here/pack.py" "$out/first_phase" "$out/second_phase" "$out/starter"
