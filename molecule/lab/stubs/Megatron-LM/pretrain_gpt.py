"""Trains a next-token table with the real torch on all ranks, and logs in the format of Megatron's script."""

import argparse
import os

import torch

VOCABULARY_SIZE = 16

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--train-iters", type=int, required=True)
parser.add_argument("--mock-data", action="store_true", required=True)
args, _ = parser.parse_known_args()

torch.distributed.init_process_group("gloo")
rank, rank_count = torch.distributed.get_rank(), torch.distributed.get_world_size()
logits = torch.zeros(VOCABULARY_SIZE, VOCABULARY_SIZE, requires_grad=True)
tokens = torch.arange(VOCABULARY_SIZE)
compute_losses = torch.nn.CrossEntropyLoss(reduction="none")
if rank == rank_count - 1:
    print(f"stub pretrain_gpt.py on {rank_count} ranks")
for step in range(1, args.train_iters + 1):
    token_losses = compute_losses(logits, tokens.roll(1))
    # Each rank trains on a shard, so the mean loss halves only if the gradients of the other nodes arrive.
    [gradient] = torch.autograd.grad(token_losses[rank::rank_count].sum(), logits)
    torch.distributed.all_reduce(gradient)
    logits.data -= gradient
    if rank == rank_count - 1:
        print(f" iteration {step}/ {args.train_iters} | lm loss: {token_losses.mean().item():.6E} |", flush=True)
torch.distributed.barrier()
# Destroying a gloo process group can deadlock.
os._exit(0)
