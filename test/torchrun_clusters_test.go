//go:build clusters

package test

import "testing"

func TestSlurmRunsTorchrunUnderSrun(t *testing.T) {
	u := newUser(t, "train.py", `import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank())
dist.all_reduce(total)
print("rank", dist.get_rank(), "has", total.item())
dist.destroy_process_group()`, "job.sh", `#!/bin/sh -e
#SBATCH --nodes=2 --ntasks-per-node=1 --output=job.out
head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun corral torchrun --nnodes 2 --nproc_per_node 2 --rdzv_id $SLURM_JOB_ID \
  --rdzv_backend c10d --rdzv_endpoint $head:29500 train.py
srun sh -c "corral torchrun --nnodes 2 --node_rank \$SLURM_NODEID --master_addr $head \
  --no-python sh -c 'exit \$((7 * RANK))'" || echo "ended with $?"
`)
	u.onSlurm("slurm")
	u.shell("sbatch --wait job.sh")
	u.matches(u.read("job.out"), "^rank 0 has 6$", "^rank 3 has 6$", "warm start", "^ended with 7$")
	u.matches(&u.corral(0, "why", "last").stdout, `rank 1 \(default/1\) on \S+ exited with code 7`)
}
