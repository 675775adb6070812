#!/bin/bash
# Runs an unedited training script on two nodes: sbatch train.sbatch train.py --your-flags
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=96

# A cache on a network or in a bucket is copied here as it is read. Use a disk of the node.
export FASTLOAD_STAGING_DIR="${TMPDIR:-/tmp}/fastload-$USER"

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" fastload run torchrun \
    --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node="$SLURM_GPUS_ON_NODE" \
    --rdzv-backend=c10d --rdzv-id="$SLURM_JOB_ID" --rdzv-endpoint="$first_node:${MASTER_PORT:-29500}" "$@"
