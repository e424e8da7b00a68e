"""A gradient: plain backpropagation, mixed with a pull to the target's canonical code.

rotbench train plugins=docs/examples/blend.py gradient=blend mix=0.8
"""

from rotbench.layers import Gradient, Key


class Blend(Gradient):
    name = "blend"
    label = "Blend"
    keys = (Key("mix", 0.5, low=0, high=1, scheduled=True),)
    needs = ("canonical_code", "target")
    baselines = ("autograd", "rpmg")

    def backward(self, ctx, mix):
        pull = ctx.x - ctx.representation.canonical_code(ctx.target, ctx.x)
        return (1 - mix) * ctx.autograd() + mix * pull
