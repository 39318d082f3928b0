"""Virtual adversarial training (Miyato et al., 2018): keep the prediction under the step that changes it most."""

import torch
import torch.nn.functional as F
from torch import Tensor

from odstkit.methods.consistency import Consistency
from odstkit.training import Batch, Model


def unit(vectors: Tensor) -> Tensor:
    """Scale each image's vector to length 1, or leave it 0. Dividing by its largest entry first prevents underflow."""
    flat = vectors.flatten(1)
    flat = flat / flat.abs().amax(dim=1, keepdim=True).clamp(min=torch.finfo(flat.dtype).tiny)
    return F.normalize(flat).view(vectors.shape)


def divergence(model: Model, known: Tensor, pool: Tensor, log_target: Tensor) -> Tensor:
    """The mean KL(target || p(pool)), from a pass that leaves batch norm's statistics alone."""
    with model.quiet():
        found = model.together(known, pool)[1].log_softmax(dim=1)
    return F.kl_div(found, log_target, reduction="batchmean", log_target=True)


class Vat(Consistency):
    weight: float = 0.3
    eps: float = 6.0
    xi: float = 1e-6
    pool_views = 1
    distributable = True

    def perturbation(self, model: Model, known: Tensor, pool: Tensor, log_target: Tensor) -> Tensor:
        probe = unit(torch.randn_like(pool)).requires_grad_()
        [gradient] = torch.autograd.grad(divergence(model, known, pool + self.xi * probe, log_target), probe)
        return self.eps * unit(gradient)

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        [inputs], [pool] = batch["known"].views, batch["pool"].views
        with model.exact():  # Half precision would erase the probe.
            known, own = model.together(inputs, pool)
            log_target = own.detach().log_softmax(dim=1)
            moved = pool + self.perturbation(model, inputs, pool, log_target)
        gap = divergence(model, inputs, moved, log_target)
        return {"labelled": F.cross_entropy(known, batch["known"].labels), "pool": self.strength(step) * gap}
