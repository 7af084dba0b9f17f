from types import SimpleNamespace

import torch


class Arguments(SimpleNamespace):
    activation_fn = staticmethod(torch.nn.functional.gelu)
