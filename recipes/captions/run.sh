#!/usr/bin/env bash
# Train each row of the caption ablation, and print the table. Finished rows are skipped.
#
#   bash recipes/captions/run.sh DATA OUTPUT [run_captions.py options]
set -euo pipefail
data=$1 out=$2 here=$(dirname "$0")

for row in up_down agnostic unadjusted relevant; do
    [ -f "$out/$row/results.json" ] || accelerate launch "$here/../../examples/run_captions.py" --recipe "$here/$row.yaml" \
        --data_dir "$data" --output_dir "$out/$row" --oracle "$([ $row = relevant ] && echo true || echo false)" "${@:3}"
done
[ -f "$out/steered/results.json" ] || accelerate launch "$here/../../examples/run_captions.py" --data_dir "$data" \
    --model_name_or_path "$out/relevant" --do_eval --config '{steering: 5}' --output_dir "$out/steered"
python "$here/../../benchmarks/caption_ablation.py" --data_dir "$data" "$out"/{up_down,agnostic,unadjusted,relevant,steered}
