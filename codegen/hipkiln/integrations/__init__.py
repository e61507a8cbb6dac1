"""The code behind `hipkiln.torch`, `hipkiln.flash_attn`, `hipkiln.transformers` and `init --model`.

A call of attention from a framework goes down through these modules, starting at any of them:

    masking     turns spans and masks into a bias, if the library has no kernels for them
    lenient     copies the tensors that the kernels cannot read in place
    autograd    adds gradients, autocast and dropout's random state
    torch_ops   runs the op of `torch.ops.hipkiln`, which calls the library

`sdpa` and `flash_backend` stand in for torch's own attention. `transformers/` and `vllm/` adapt
hipkiln to those packages. The `model_` modules turn a model's `config.json` into a matrix.
"""
