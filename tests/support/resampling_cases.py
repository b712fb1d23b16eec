"""Calls that between them reach every kernel form of transposed convolution and interpolation."""

import lanewise as lw
from lanewise.reference import resampling
from support.arrays import channels_last, column_major, dense
from support.calls import Call, residual


class ResamplingCall(Call):
    def run(self, arrays):
        if not self.as_layer:
            return super().run(arrays)
        (x, *constants), skip, out = arrays
        layer = lw.ConvTranspose(*constants, **self.options, post=None if skip is None else residual)
        return layer(x, out=out) if skip is None else layer(x, skip, out=out)

    def _reference(self, inputs):
        options = {name: value for name, value in self.options.items() if name != "dtype"}
        return getattr(resampling, self.function)(*inputs, **options)


def call(function, *inputs, as_layer=False, skip=None, out=None, **options):
    return ResamplingCall(function, inputs, options, as_layer, skip, out)


def deconv(x, out_channels, *kernel, groups=1, weight=dense, **options):
    weight = weight(x.shape[1], out_channels // groups, *kernel)
    return call("conv_transpose", x, weight, dense(out_channels), groups=groups, **options)


TRANSPOSED = {
    "by phases": deconv(
        channels_last(2, 19, 6, 7), 70, 4, 4, stride=2, padding=1, as_layer=True, skip=channels_last(2, 70, 12, 14)
    ),
    "by phases, channels first": deconv(dense(1, 21, 7, 9), 37, 3, 3, stride=2, padding=1, output_padding=1),
    "stride and dilation": deconv(channels_last(1, 10, 41), 38, 5, stride=6, dilation=4, groups=2, padding=3),
    "deep, in 3-D": deconv(dense(1, 300, 2, 3, 3), 17, 3, 2, 4, stride=(2, 3, 1), weight=column_major),
    "few outputs": deconv(channels_last(1, 70, 9, 11), 2, 4, 4, stride=2, padding=1, as_layer=True),
    "long kernel, one output": deconv(dense(1, 37, 19), 1, 150, stride=70),
    "whole frames": deconv(dense(2, 38, 19), 2, 140, stride=70, groups=2, padding=((75, -3),), skip=dense(2, 1)),
    "depthwise": deconv(channels_last(2, 70, 9, 11), 70, 4, 4, stride=2, padding=1, groups=70),
    "depthwise, uneven phases": deconv(
        channels_last(2, 70, 9, 11), 70, 5, 3, stride=2, padding=((3, -1), (0, 1)), groups=70, skip=dense(70, 1, 1)
    ),
    "overlap and add": deconv(dense(2, 19, 9, 75), 3, 4, 4, stride=2, padding=1, skip=dense(3, 1, 1)),
    "overlap and add, wide stride": deconv(dense(1, 3, 1301), 3, 23, stride=11, groups=3, padding=((-30, 4),)),
    "stride of 1": deconv(channels_last(3, 19, 9, 11), 37, 3, 2, dilation=2, padding=1, output_padding=1),
}

INTERPOLATIONS = {
    "nearest over channels": call("interpolate", channels_last(2, 70, 9, 11), scale_factor=2),
    "linear over channels": call(
        "interpolate", channels_last(1, 70, 9, 11), size=(20, 17), mode="bilinear", skip=dense(70, 1, 1)
    ),
    "linear in 3-D": call("interpolate", channels_last(1, 37, 3, 4, 5), scale_factor=1.7, mode="trilinear"),
    "permuted": call("interpolate", dense(2, 9, 19, 37), size=(40, 75), mode="bilinear", align_corners=True),
    "permuted from a short row": call("interpolate", dense(2, 37, 7, 3), scale_factor=(3, 7), mode="nearest-exact"),
    "permuted from several vectors": call("interpolate", dense(1, 5, 9001), scale_factor=0.4, mode="linear"),
    "interleaved channels": call("interpolate", channels_last(1, 2, 37, 75), size=(50, 111), mode="linear"),
    "gathered": call("interpolate", dense(1, 3, 19, 1001), size=(9, 75), mode="linear"),
}
