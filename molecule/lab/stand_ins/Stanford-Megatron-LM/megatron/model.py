"""A layer norm whose backward pass, like apex's, is computed from tensors that the forward pass saved."""

import torch


def backward_affine(output_gradient, mean, inverse_deviation, inputs, shape, weight, bias, eps):
    """Takes 8 arguments, as in the apex that goes with PyTorch 2.4."""
    return torch.ops.aten.native_layer_norm_backward(
        output_gradient, inputs, shape, mean, inverse_deviation, weight, bias, [True] * 3
    )


def select_saved_tensor(inputs, output):
    return inputs


class LayerNormFunction(torch.autograd.Function):
    @staticmethod
    def forward(context, inputs, weight, bias, eps):
        output, mean, inverse_deviation = torch.native_layer_norm(inputs, weight.shape, weight, bias, eps)
        context.save_for_backward(select_saved_tensor(inputs, output), weight, bias, mean, inverse_deviation)
        context.eps = eps
        return output

    @staticmethod
    def backward(context, output_gradient):
        inputs, weight, bias, mean, inverse_deviation = context.saved_tensors
        statistics = (mean, inverse_deviation)
        return *backward_affine(output_gradient, *statistics, inputs, weight.shape, weight, bias, context.eps), None


class LayerNorm(torch.nn.LayerNorm):
    def forward(self, inputs):
        return LayerNormFunction.apply(inputs, self.weight, self.bias, self.eps)
