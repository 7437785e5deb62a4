#!/usr/bin/env bash
#SBATCH --job-name=taugrid
#SBATCH --array=0-7
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=08:00:00
#SBATCH --requeue
# Runs a sweep as a job array, with no shared database. The sweep's model servers must already be running.
#
#   job=$(sbatch --parsable examples/sweeps/slurm.sh study.yaml runs/study)
#   sbatch --dependency=afterany:$job --wrap 'taugrid merge runs/study/shard-* -o runs/study/whole'
#
# Resubmitting resumes every shard. To resume only some, set SHARDS to the total shard count:
#   SHARDS=8 sbatch --array=3,5 examples/sweeps/slurm.sh study.yaml runs/study
set -euo pipefail

exec taugrid sweep "$1" \
  --shard "$SLURM_ARRAY_TASK_ID/${SHARDS:-$SLURM_ARRAY_TASK_COUNT}" \
  --save-to "$2/shard-$SLURM_ARRAY_TASK_ID"
