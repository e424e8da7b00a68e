#!/usr/bin/env bash
# One node per seed, all writing to one directory on the shared file system.
# Usage: sbatch slurm.sbatch paper-pointcloud data=/path/to/modelnet40 --out runs/paper
#SBATCH --array=0-4
#SBATCH --nodes=1
#SBATCH --gpus=4
#SBATCH --cpus-per-task=16
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

rotbench run "$@" "seed=$SLURM_ARRAY_TASK_ID" &
run=$!

# Slurm does not requeue a job that reaches its time limit, so the job does so just before.
# It then resumes from its checkpoints.
trap 'kill -TERM $run; wait $run || scontrol requeue "$SLURM_JOB_ID"; exit' USR1
wait $run
