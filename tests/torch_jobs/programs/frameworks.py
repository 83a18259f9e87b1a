"""Trains one model with Lightning or Accelerate, and prints the weights' digest and the loss.

usage: frameworks.py (lightning | accelerate) BACKEND...
It never imports hccl_mpi. Two ranks' sums have no order, so back ends agree in every bit.
"""

import hashlib
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def model_and_batches():
    torch.manual_seed(0)
    samples = TensorDataset(torch.randn(64, 8), torch.randn(64, 1))
    model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
    return model, DataLoader(samples, batch_size=8, num_workers=1, multiprocessing_context="fork")


def with_lightning(backend):
    import lightning
    from lightning.pytorch.strategies import DDPStrategy

    model, batches = model_and_batches()

    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            loss = nn.functional.mse_loss(self.model(batch[0]), batch[1])
            self.log("loss", loss, sync_dist=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=DDPStrategy(process_group_backend=backend),
        max_epochs=2,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(Regression(), batches)
    return model, trainer.callback_metrics["loss"]


def with_accelerate(backend):
    from accelerate import Accelerator

    dist.init_process_group(backend)
    accelerator = Accelerator(cpu=True)
    model, batches = model_and_batches()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model, optimizer, batches = accelerator.prepare(model, optimizer, batches)
    for inputs, targets in batches:
        optimizer.zero_grad()
        accelerator.backward(loss := nn.functional.mse_loss(model(inputs), targets))
        optimizer.step()
    return model, accelerator.gather(loss.detach()).mean()


for backend in sys.argv[2:]:
    model, loss = globals()[f"with_{sys.argv[1]}"](backend)
    weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
    digest = hashlib.sha1(weights).hexdigest()
    place = f"{dist.get_rank()}/{dist.get_world_size()}"
    sys.stdout.write(f"result {dist.get_backend()} {place} {digest} {loss.item()}\n")
    sys.stdout.flush()
    dist.barrier()
    dist.destroy_process_group()
