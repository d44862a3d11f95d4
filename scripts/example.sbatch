#!/bin/bash
# Runs one command of bnn_equiv as a Slurm job that outlives its time limit and pre-emption.
# Copy it, set the resources, and submit it from the project's folder:
#
#   sbatch scripts/example.sbatch compare --d 256 --datasets 400 --out results/d256
#
# The command needs --out, where its checkpoint goes. For a grid, `sweep --slurm` writes the script.

#SBATCH --job-name=bnn-equiv
#SBATCH --time=04:00:00
#SBATCH --nodes=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@60

# Load your modules here. With an installed package, call bnn-equiv in place of scripts/run.
scripts/run "$@" &
run=$!

# Slurm sends USR1 to this shell before the time limit. The run then saves its work and exits with
# 75. After pre-emption, which comes as TERM, Slurm requeues the job by itself.
out_of_time=false
trap 'out_of_time=true; kill -USR1 "$run"' USR1
trap 'kill -TERM "$run"' TERM HUP USR2

# A signal ends `wait` early, so wait until the run is really gone.
while kill -0 "$run" 2>/dev/null; do wait "$run"; done
wait "$run"
code=$?

if $out_of_time && ((code == 75)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$code"
