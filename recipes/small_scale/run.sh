#!/usr/bin/env bash
# The small-scale ablation: bash recipes/small_scale/run.sh DATA_DIR OUTPUT_DIR
# Finished runs are skipped, and an interrupted one resumes.
set -euo pipefail
data=$1 out=$2 recipes=$(dirname "$0")

run() {  # script, recipe, output folder, more options
    [ -f "$3/results.json" ] || accelerate launch "$recipes/../../examples/$1" --recipe "$recipes/$2" \
        --data_dir "$data" --threads 1 --output_dir "$3" "${@:4}"
}
row() {  # name, configuration, more pretraining options
    run run_pretraining.py pretraining.yaml "$out/$1/pretrained" --config "$2" "${@:3}"
    run run_gqa.py gqa.yaml "$out/$1/gqa" --config "$2" --model_name_or_path "$out/$1/pretrained"
}

run run_gqa.py gqa.yaml "$out/no_pretraining/gqa"
row full "{}"
row no_capsules "{use_capsules: false}"
row no_residual_capsules "{residual_capsules: false}"
# Routing costs four times as much, so this row pretrains for fewer epochs in the same time.
row capsules_32 "{num_capsules: 32}" --num_train_epochs 2 --stage2_epochs 1
